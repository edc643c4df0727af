"""Times `study try` up to its first step, beside `import torch`. Use an idle machine.

python benchmarks/speed/first_step.py STUDY [ARGUMENT]...
"""

import statistics
import subprocess
import sys
import time

_ROUNDS = 7


def seconds_until(word: bytes, *arguments: str) -> float:
    """Returns the time until Python prints a line that starts with `word`."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-u", *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        next(line for line in process.stdout if line.startswith(word))
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


if __name__ == "__main__":
    rounds = [
        (
            seconds_until(b"ready", "-c", "import torch; print('ready')"),
            seconds_until(b"step 1 ", "-m", "study", "try", *sys.argv[1:]),
        )
        for _ in range(_ROUNDS)
    ]
    bare, first = map(statistics.median, zip(*rounds, strict=True))
    print(f"import torch: {bare:.2f} s, first step: {first:.2f} s ({first - bare:.2f} s more)")

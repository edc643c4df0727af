"""Builds the tables and figures of the results pages with `study paper`, and puts them in docs/.

    python benchmarks/results/renew.py [NAME...] [--dir studies]

PAGE.yaml and PAGE-PART.yaml in this folder are the paper files of docs/PAGE.md. Put the data sets,
or links to them, in this folder. If a result is missing or stale, `study paper` prints the command
that trains it, and that file's tables stay as they are.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"


def paste(built: Path, page: Path) -> None:
    """Puts each table between its markers in the page, and each figure beside the page."""
    text = page.read_text("utf-8")
    for table in built.glob("*.md"):
        start = f"<!-- table: {table.stem} -->\n"
        before, rest = text.split(start)
        after = rest[rest.index("<!-- end -->") :]
        text = f"{before}{start}\n{table.read_text('utf-8').strip()}\n\n{after}"
    page.write_text(text, "utf-8")
    for figure in built.glob("*.svg"):
        shutil.copy(figure, page.parent)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=sorted(f.stem for f in HERE.glob("*.yaml")))
    parser.add_argument("--dir", default="studies")
    options = parser.parse_args()
    study, left = Path(sys.executable).with_name("study"), []
    for name in options.names:
        command = [study, "paper", HERE / f"{name}.yaml", "--dir", options.dir]
        if subprocess.run(command, check=False).returncode:
            left.append(name)
        else:
            paste(HERE / "built" / name, DOCS / f"{name.split('-')[0]}.md")
    print("Check the pages' sentences, and the README, against the new tables.")
    if left:
        print(f"Not renewed: {', '.join(left)}.")
    return 1 if left else 0


if __name__ == "__main__":
    sys.exit(main())

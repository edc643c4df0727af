"""Measures the peak memory of feature extraction, for two numbers of random images.

python benchmarks/extraction_memory.py [--counts 10000 100000]
"""

import argparse
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
from PIL import Image
from safetensors.torch import save_file

from study.datasets.images.kind import Images


def measure(root: Path) -> None:
    """Extracts the features of the images under `root`, and prints the peak memory."""
    kind = Images(
        path=root, backbone="timm/test_resnet", weights=root / "w.safetensors", size=32, target="0"
    )
    features = [domain.x for domain in kind.gather(kind.read(), use_gpu=False).values()]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    size = sum(array.nbytes for array in features) / 2**20
    print(f"{sum(map(len, features)):,} images: peak {peak:.0f} MB, features {size:.0f} MB")


def main() -> None:
    """Writes each number of images, and measures it in a new process."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    random = np.random.default_rng(0)
    for count in options.counts:
        with TemporaryDirectory() as scratch:
            for i in range(count):
                (folder := Path(scratch, str(i % 4), str(i % 7))).mkdir(parents=True, exist_ok=True)
                Image.fromarray(random.integers(256, size=(48, 48, 3), dtype=np.uint8)).save(
                    folder / f"{i}.bmp"
                )
            save_file(timm.create_model("test_resnet").state_dict(), Path(scratch, "w.safetensors"))
            fresh = os.environ | {"XDG_CACHE_HOME": f"{scratch}/.cache"}
            subprocess.run([sys.executable, __file__, "--measure", scratch], env=fresh, check=True)
    return None


if __name__ == "__main__":
    main()

"""Files count also if the user's own process never calls `open` on them."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from code_support import FUNCTION, Project, values, versions
from record_support import run_file

HEAD = "import glob, os, pathlib\nHERE = pathlib.Path(__file__).parent"


def project(tmp_path, body):
    mine = Project(tmp_path / "project [1]", "the file itself", FUNCTION)
    mine.write("m.py", FUNCTION.format(head=HEAD, body=body))
    return mine


def save_hdf5(path, value):
    with h5py.File(path, "w") as file:
        file["v"] = [value]


def save_parquet(path, value):
    pd.DataFrame({"v": [value]}).to_parquet(path)


def save_tensors(path, value):
    save_file({"v": np.array([value])}, path)


def save_text(path, value):
    path.write_text(str(value))


READERS = {
    "h5py": (save_hdf5, "import h5py; value = int(h5py.File(HERE / 'v')['v'][0])"),
    "pandas": (save_parquet, "import pandas; value = int(pandas.read_parquet(HERE / 'v').v[0])"),
    "pyarrow": (
        save_parquet,
        "import pyarrow.parquet as pq; value = pq.ParquetFile(source='v').read()['v'][0].as_py()",
    ),
    "feather": (
        lambda path, value: pd.DataFrame({"v": [value]}).to_feather(path),
        "from pyarrow import feather; value = int(feather.read_feather(HERE / 'v').v[0])",
    ),
    "safetensors": (
        save_tensors,
        "from safetensors.torch import load_file; value = int(load_file(HERE / 'v')['v'])",
    ),
    "a data loader's worker": (
        save_text,
        "(value,) = torch.utils.data.DataLoader([0], num_workers=1, "
        "collate_fn=lambda _: int((HERE / 'v').read_text()))",
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_an_edit_trains_again_and_the_earlier_content_is_stored(tmp_path, workspace, reader):
    save, body = READERS[reader]
    mine = project(tmp_path, body)
    save(mine.folder / "v", 1)
    assert [run_file(mine.study, workspace)[1] for _ in "ab"] == [1, 0]
    save(mine.folder / "v", 2)
    assert run_file(mine.study, workspace)[1] == 1
    mine.list(Mine=mine.kind, Before=versions(workspace)[0])
    run_file(mine.study, workspace, "seeds=[1]")
    assert values(workspace) == {"Mine": 2, "Before": 1}


def test_a_library_is_watched_from_its_import_and_then_left_as_it_was(tmp_path):
    mine = project(tmp_path, "pass")
    save_hdf5(mine.folder / "v", 1)
    mine.write("m.py", f"{HEAD}\nimport h5py\nf = h5py.File(HERE / 'v').close()")
    program = """
import pathlib, sys
from study.core.user_code.loader import LoadedCode
assert "h5py" not in sys.modules
assert "v" in LoadedCode.find("m.py:f", pathlib.Path(sys.argv[1])).code.digests
assert not hasattr(sys.modules["h5py"].File.__init__, "__wrapped__")
"""
    subprocess.run([sys.executable, "-c", program, mine.folder], check=True)


@pytest.mark.parametrize(
    "listing",
    [
        "(HERE / 'parts').glob('*.txt')",
        "HERE.rglob('*.txt')",
        "(HERE / 'parts').iterdir()",
        "glob.glob(glob.escape(str(HERE)) + '/parts/*.txt')",
        "os.listdir(HERE / 'parts')",
        "next(os.walk(HERE / 'parts'))[2]",
    ],
)
def test_a_file_that_joins_a_listing_trains_again(tmp_path, workspace, listing):
    mine = project(tmp_path, f"value = len(list({listing}))")
    mine.write("parts/a.txt", "")
    run_file(mine.study, workspace)
    mine.write("notes.md", "")
    assert run_file(mine.study, workspace)[1] == 0
    mine.write("parts/b.txt", "")
    run_file(mine.study, workspace)
    assert values(workspace) == {"Mine": 2}
    mine.list(Before=versions(workspace)[0])
    run_file(mine.study, workspace, "seeds=[1]")
    assert values(workspace) == {"Before": 1}


def test_a_listing_of_its_own_outputs_trains_nothing(tmp_path, workspace):
    body = """value, _ = 1, __import__('time').sleep(0.02)
    (HERE / 'logs' / str(len(os.listdir(HERE / 'logs')))).mkdir()"""
    mine = project(tmp_path, body)
    mine.write("logs/README", "")
    assert [run_file(mine.study, workspace, "seeds=2")[1] for _ in "ab"] == [2, 0]

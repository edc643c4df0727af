import os

# Before NumPy loads: with a test on every core, a library's extra threads only wait in a spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import gc
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from study.core.quiet import quiet_mlflow
from study.core.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# The libraries make millions of objects, which the collector would look through again and again.
gc.set_threshold(50_000)
quiet_mlflow()

os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.setdefault("MPLCONFIGDIR", str(Path(tempfile.gettempdir()) / "study-tests-matplotlib"))
DATA = Path(os.environ.get("STUDY_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The long tests, which start Ray, go first. The short ones then even out the workers' load."""
    items.sort(key=lambda item: item.get_closest_marker("ray") is None)


@pytest.fixture(scope="session")
def public_data():
    """Finds a public data set by its folder's name. CI must have them all."""

    def find(name):
        if not (DATA / name).exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{DATA / name} is absent")
        return DATA / name

    return find


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """An MLflow server in this process sets the variable. It goes before any fixture is made."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    from study.store.client import Store

    workspace = Workspace.at(tmp_path_factory.mktemp("empty"))
    Store.create(workspace)
    return workspace.root / "mlflow.db"


@pytest.fixture
def workspace(tmp_path, _empty_store):
    """`studies` under the test's folder, with a copy of an empty database, which saves seconds."""
    (tmp_path / "studies").mkdir()
    shutil.copy(_empty_store, tmp_path / "studies")
    return Workspace.at(tmp_path / "studies")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

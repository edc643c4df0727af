"""A result of a user's code is that of all the files which the code imports or reads."""

import pickle
import shutil
import sys
import zipfile

import pytest

from code_support import CLASS, CLASS_WAYS, FUNCTION, WAYS, Project, values, versions
from record_support import run_file
from study import api
from study.core.user_code.loader import LoadedCode
from study.core.user_code.own_files import MAX_FILE_BYTES


@pytest.fixture
def project(tmp_path):
    return lambda *arguments: Project(tmp_path / "project", *arguments)


def stored_files(workspace):
    (archive,) = workspace.root.glob("s/artifacts/*/artifacts/code.zip")
    return set(zipfile.ZipFile(archive).namelist()) - {"index.json"}


@pytest.mark.parametrize(
    ("way", "is_class"),
    [*((way, False) for way in WAYS), *((way, True) for way in CLASS_WAYS)],
)
def test_an_edit_trains_again_and_the_earlier_version_is_a_row(project, workspace, way, is_class):
    mine = project(way, CLASS if is_class else FUNCTION)
    assert [run_file(mine.study, workspace)[1] for _ in "ab"] == [1, 0]
    assert not api.status("s", dir=workspace.root).warnings
    mine.edit(1, 2)
    (warning,) = api.status("s", dir=workspace.root).warnings
    assert warning.startswith(f"{mine.edited} changed after the study was last run")
    outline, trained = run_file(mine.study, workspace)
    assert (trained, values(workspace)) == (1, {"Mine": 2})
    before, _ = versions(workspace)
    assert outline.changes[0].startswith(f"{mine.edited} changed since {before}. So Mine trains")

    # The second seed of the earlier version is trained from its stored files alone.
    mine.list(Mine=mine.kind, Before=before[:-4])
    assert run_file(mine.study, workspace)[1] == 0
    assert run_file(mine.study, workspace, "seeds=[1]")[1] == 2
    assert values(workspace) == {"Mine": 2, "Before": 1}
    mine.edit(2, 1)
    assert run_file(mine.study, workspace, "seeds=2")[1] == 0
    assert values(workspace) == {"Mine": 1, "Before": 1}


def test_the_process_is_left_as_it_was(project, workspace):
    import rich

    before = sys.path.copy(), sys.meta_path.copy(), open
    run_file(project("a namesake of an installed module").study, workspace)
    assert (sys.path, sys.meta_path, open) == before
    assert (sys.modules["rich"], "m" in sys.modules) == (rich, False)


def test_a_module_that_the_caller_has_imported_is_read_anew(project, workspace, monkeypatch):
    mine = project()
    monkeypatch.syspath_prepend(mine.folder)
    monkeypatch.setitem(sys.modules, "helper", helper := __import__("helper"))
    mine.edit(1, 2)
    run_file(mine.study, workspace)
    assert (values(workspace), sys.modules.pop("helper")) == ({"Mine": 2}, helper)


def test_a_copy_of_a_file_keeps_the_runs_and_the_edited_original_gets_its_own(project, workspace):
    mine = project("the file itself")
    run_file(mine.study, workspace)
    shutil.copy(mine.folder / "m.py", mine.folder / "m_v1.py")
    mine.edit(1, 2)
    mine.list(Old="m_v1.py:Mine", New="m.py:Mine")
    assert run_file(mine.study, workspace)[1] == 1
    assert values(workspace) == {"Old": 1, "New": 2}
    assert not api.status("s", dir=workspace.root).warnings


@pytest.mark.parametrize("way", ["a module", "a file beside it"])
def test_two_copies_of_a_folder_each_use_their_own_files(tmp_path, project, workspace, way):
    first, second = project(way, FUNCTION), Project(tmp_path / "project" / "v2", way, FUNCTION)
    second.edit(1, 2)
    first.list(First="m.py:Mine", Second="v2/m.py:Mine")
    assert [run_file(first.study, workspace)[1] for _ in "ab"] == [2, 0]
    assert values(workspace) == {"First": 1, "Second": 2}


@pytest.mark.parametrize(
    "way", ["a sibling in a package", "a file beside it", "a helper on sys.path"]
)
def test_a_move_other_files_and_line_endings_train_nothing(tmp_path, workspace, way):
    mine = Project(tmp_path / "here" / "project", way)
    run_file(mine.study, workspace)
    mine.write("pkg/plots.py", "import sys")
    for file in mine.folder.rglob("*.py"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "here").rename(tmp_path / "there")
    assert run_file(tmp_path / "there" / "project" / "s.yaml", workspace)[1] == 0


@pytest.mark.parametrize("guard", ["with suppress(OSError)", "if Path('v.txt').is_file()"])
def test_a_file_that_appears_trains_again(project, workspace, guard):
    mine = project("the file itself", FUNCTION)
    body = f"value = 1\n    {guard}: value = int(open('v.txt').read())"
    head = "from contextlib import suppress\nfrom pathlib import Path"
    mine.write("m.py", FUNCTION.format(head=head, body=body))
    run_file(mine.study, workspace)
    mine.write("v.txt", "2")
    run_file(mine.study, workspace)
    assert values(workspace) == {"Mine": 2}


def test_what_a_function_writes_is_no_input(project, workspace, caplog):
    mine = project("the file itself", FUNCTION)
    mine.write("log.txt", "")
    body = """value, here = 1, pathlib.Path(__file__).parent
    (here / 'log.txt').write_text((here / 'log.txt').read_text() + 'more')
    (here / 'best.pt').exists(), (here / 'last.pt').exists()
    time.sleep(0.02)
    torch.save(torch.tensor(time.time_ns()), str(here / 'last.pt'))
    torch.save(torch.tensor(time.time_ns()), str(here / 'best.pt'))
    torch.load(here / 'best.pt')"""
    mine.write("m.py", FUNCTION.format(head="import pathlib, time", body=body))
    assert [run_file(mine.study, workspace, f"seeds={n}")[1] for n in (1, 1)] == [1, 0]
    assert stored_files(workspace) == {"method/m.py"}
    assert "reads log.txt and then writes it" in caplog.text


def test_large_and_hidden_files_count_but_are_not_stored(tmp_path, project, workspace):
    mine = project("the file itself", FUNCTION)
    files = {"large.bin": "1" * (MAX_FILE_BYTES + 1), ".env": "KEY=hush", "../.netrc": "hush"}
    for name, text in files.items():
        mine.write(name, text)
    body = f"value = len([open(name).read() for name in {list(files)}])"
    mine.write("m.py", FUNCTION.format(head="", body=body))
    run_file(mine.study, workspace)
    assert stored_files(workspace) == {"method/m.py"}
    trained = []
    for name in files:
        mine.write(name, files[name] + "2")
        trained.append(run_file(mine.study, workspace)[1])
    assert trained == [1, 1, 0]
    mine.list(Before=versions(workspace)[0])
    run_file(mine.study, workspace, "seeds=[1]")
    assert "large.bin is not as it was" in api.status("s", dir=workspace.root).notes[0].gist


@pytest.mark.parametrize("way", ["a module imported late", "a file beside it"])
def test_an_edit_does_not_reach_code_that_has_used_the_file(project, way):
    mine = project(way)
    mine.write("m.py", f"{WAYS[way][1]}\ndef f():\n    {WAYS[way][2]}\n    return value")
    code = LoadedCode.find("m.py:f", mine.folder)
    with code.running():
        code.get()()
    mine.edit(1, 2)
    on_this_node = pickle.loads(pickle.dumps(code))
    with on_this_node.running():
        assert on_this_node.get()() == 1
    sent = pickle.dumps(code)
    shutil.rmtree(mine.folder)
    with (on_another_node := pickle.loads(sent)).running():
        assert on_another_node.get()() == 1


def test_a_kind_of_data_has_its_helpers_in_the_id_and_its_data_is_not_stored(project, workspace):
    mine = project()
    mine.write("rows/a.txt", "1 2 3 4 5 6 7 8 9 10 11 12")
    mine.write(
        "d.py",
        """
import numpy as np
from study.plugins import Domain, FileKind

class Rows(FileKind):
    def read(self):
        import helper
        x = np.loadtxt(self.path / "a.txt", dtype="f4")[:, None]
        return {name: Domain(x, np.arange(12) % 2) for name in "ab"}
""",
    )
    mine.list(ERM="erm")
    data = f"data={{kind: '{mine.folder}/d.py:Rows', path: '{mine.folder}/rows', target: b}}"
    run_file(mine.study, workspace, data)
    assert stored_files(workspace) == {"data/d.py", "data/helper.py"}
    mine.edit(1, 2)
    assert run_file(mine.study, workspace, data)[1] == 1


def test_a_metric_finds_its_modules_and_is_read_anew(project, workspace, monkeypatch):
    mine = project()
    run_file(mine.study, workspace)
    mine.write("score.py", "def f(y, p):\n    import helper\n    return helper.VALUE")
    monkeypatch.chdir(mine.folder)
    for value in (1, 2):
        mine.edit(1, value)
        table = api.table("s", metric="score.py:f", dir=workspace.root)
        assert table.rows[0].entries[0].by_seed == {0: value}


def test_the_versions_of_the_packages_that_it_imports_are_recorded(project, workspace):
    from importlib.metadata import version

    from study.store.reader import load_study

    mine = project()
    mine.write("helper.py", "from PIL import Image\nVALUE = 1")
    run_file(mine.study, workspace)
    (record,) = load_study(workspace, "s").records.values()
    assert record.versions["pillow"] == version("pillow")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("m.py:Mien", "m.py defines no Mien. Did you mean Mine?"),
        ("n.py:Mine", "There is no file"),
        ("m.py:Mine@zzzz", "one of its stored versions: "),
        ("helper.py:Mine@1234", "no version of helper.py:Mine"),
    ],
)
def test_a_wrong_name_is_explained(project, workspace, kind, message):
    mine = project()
    run_file(mine.study, workspace)
    mine.list(Mine=kind)
    with pytest.raises(api.InputError) as raised:
        api.plan(mine.study, dir=workspace.root)
    assert f"s.yaml:4: methods.Mine.kind is {kind}" in str(raised.value)
    assert message in str(raised.value)


def test_an_output_with_the_name_of_an_input_leaves_it_an_input(
    tmp_path, project, workspace, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    mine = project("a file that it looks for", FUNCTION)
    body = """value = int(Path('v.txt').read_text()[-1])
    Path('v.txt').write_text('used')
    assert Path('v.txt').read_text() == 'used'
    Path('v.txt').unlink()"""
    mine.write("m.py", FUNCTION.format(head="from pathlib import Path", body=body))
    run_file(mine.study, workspace)
    mine.edit(1, 2)
    run_file(mine.study, workspace)
    assert values(workspace) == {"Mine": 2}


def test_a_stored_version_never_writes_over_an_edited_file(project):
    mine = project("an absolute file", FUNCTION)
    mine.write("m.py", f"def f():\n    return open('{mine.folder}/../v.txt').read()")
    stored = LoadedCode(LoadedCode.find("m.py:f", mine.folder).code)
    with stored.running():
        stored.get()()
    mine.edit(1, 2)
    with stored.running():
        assert stored.get()() == "VALUE = 1"
    assert (mine.folder / mine.edited).read_text() == "VALUE = 2"

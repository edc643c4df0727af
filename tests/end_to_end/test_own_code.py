"""A user's code from the first run to a check on another machine, with the real commands."""

import re
import shutil

import pytest

from code_support import FUNCTION, WAYS, Project
from run_support import environment, fresh, read_report, study

pytestmark = pytest.mark.ray


def test_versions_of_code_are_trained_shared_and_cleaned(tmp_path):
    mine = Project(tmp_path / "mine", "a sibling in a package")
    _, head, body, _ = WAYS["a relative file"]
    mine.write("f.py", FUNCTION.format(head=head, body=body))
    mine.write("conf/v.txt", "3")
    mine.list(Class=mine.kind, Function="f.py:Mine")
    study(mine.folder, "run", "s.yaml", "--no-figures")
    kinds = re.findall(r"^(\S+:Mine@\w+) ", study(mine.folder, "status", "s").stdout, re.M)
    before = dict(zip(("OldFunction", "OldClass"), sorted(kinds), strict=True))

    mine.edit(1, 2)
    mine.write("conf/v.txt", "4")
    mine.list(Class=mine.kind, Function="f.py:Mine", **before)
    printed = study(mine.folder, "run", "s.yaml", "--no-figures", "--set=seeds=2").stdout
    assert "8 runs, 2 done already" in printed
    assert "conf/v.txt changed since f.py:Mine@" in printed
    runs = read_report(mine.folder, "s", "runs.csv")
    expected = {"Class": {2}, "Function": {4}, "OldFunction": {3}, "OldClass": {1}}
    assert runs.groupby("label").value.agg(set).to_dict() == expected

    study(mine.folder, "pack", "s", "--output", "../s.zip", env=fresh())
    assert "got 8 runs from mine" in study(tmp_path, "import", "s", "mine", env=fresh()).stdout
    assert "Add --yes" in study(mine.folder, "clean", "s.yaml", env=fresh()).stdout
    shutil.rmtree(mine.folder)
    stranger = environment(XDG_CACHE_HOME=str(tmp_path / "stranger"), WARM_SERVER=None)
    printed = study(tmp_path, "verify", "s.zip", "--trust-code", env=stranger).stdout
    assert "Trained 5 of 8 runs again. All their scores agree" in printed

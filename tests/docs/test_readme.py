"""The README shows the study that `make quickstart` runs."""

from doc_support import ROOT, blocks
from study.planning.plan import make_plan


def test_the_readme_plans_the_same_runs_as_the_quickstart(tmp_path):
    (tmp_path / "quickstart.yaml").write_text(*blocks(ROOT / "README.md", "yaml"))
    shown = make_plan(tmp_path / "quickstart.yaml")
    bundled = make_plan(ROOT / "search_spaces" / "quickstart.yaml")
    assert [planned.run for planned in shown.runs] == [planned.run for planned in bundled.runs]
    assert shown.manifest.cells == bundled.manifest.cells
    assert shown.manifest.select == bundled.manifest.select

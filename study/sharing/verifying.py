"""Trains a sample of a pack's runs again, and compares the scores with those in its runs.csv."""

import csv
import io
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from study.core.errors import InputError
from study.core.events import Metrics
from study.core.migrations import named_code, why_unrepeatable
from study.core.records import run_name
from study.core.scores import SCORES
from study.core.selection import SEED_AGREEMENT, selected
from study.core.user_code.trust import check_trust
from study.core.words import counted
from study.sharing.packs import RESULTS, Pack, packages_of, read_pack
from study.store.run_record import RunRecord
from study.trained.run_code import loaded
from study.trained.runs import Repetition, planned_again, trained_again

_Row = Mapping[str, str]


@dataclass(frozen=True)
class Verification:
    """What `study verify` has found.

    Attributes:
        runs: The number of runs that the tables rest on.
        repetitions: The scores of each run in the sample, by the run's name and id.
        notes: The runs that cannot be trained again, and the packages of another version.
    """

    name: str
    runs: int
    repetitions: dict[str, Repetition]
    notes: list[str]

    @property
    def agrees(self) -> bool:
        """Whether every run in the sample has its scores again."""
        return all(repetition.agrees for repetition in self.repetitions.values())


def verify_pack(path: Path, overrides: Sequence[str], runs: int, trust_code: bool) -> Verification:
    """Trains up to `runs` runs in this process. They are drawn anew each time, over all labels."""
    if runs < 1:
        raise InputError(f"--runs is {runs}, but should be 1 or more.")
    pack = read_pack(path)
    table = csv.DictReader(io.StringIO(pack.results, newline=""))
    rows = list({r["run_id"]: r for r in table if r.get("reported") == "True"}.values())
    usable = [row for row in rows if _is_repeatable(pack, row["run_id"])]
    if not usable:
        raise InputError(f"None of the runs in {path} can be trained again: {_UNREPEATABLE}")
    for run in (row["run_id"] for row in usable):
        for code in pack.code.get(run, {}).values():
            check_trust(code, trust_code, f"the folder code of {path}")
    sample = _sample(usable, runs)
    repetitions = {}
    for row in sample:
        record = pack.records[row["run_id"]]
        name = run_name(row["label"], {}, record.config["seed"])
        repetitions[f"{name} ({record.run_id})"] = _repeated(pack, record, row, overrides, path)
    notes = list(
        dict.fromkeys(n for r in sample for n in _other_packages(pack.records[r["run_id"]]))
    )
    if others := len(rows) - len(usable):
        notes.append(f"{counted(others, 'run')} cannot be trained again: {_UNREPEATABLE}")
    return Verification(pack.manifest.name, len(rows), repetitions, notes)


_UNREPEATABLE = (
    "they come from another program, or from a release with other random numbers or no stored code."
)


def _is_repeatable(pack: Pack, run: str) -> bool:
    if not (record := pack.records.get(run)):
        raise InputError(
            f"{RESULTS} in the pack has the run {run}, and the pack has no record of it."
        )
    if record.is_foreign or record.has_cut_config or why_unrepeatable(record.tags):
        return False
    return run in pack.code or not named_code(record.config)


def _sample(rows: Sequence[_Row], count: int) -> list[_Row]:
    """Takes one run of each label in turn."""
    by_label: dict[str, list[_Row]] = {}
    for row in random.sample(rows, len(rows)):
        by_label.setdefault(row["label"], []).append(row)
    return [row for row in chain(*zip_longest(*by_label.values())) if row][:count]


def _repeated(
    pack: Pack, record: RunRecord, row: _Row, overrides: Sequence[str], path: Path
) -> Repetition:
    code = loaded(pack.code.get(record.run_id, {}))
    moved = _moved_data(pack, record.config["data"], [path.absolute().parent, Path.cwd()])
    try:
        planned = planned_again(record, code, overrides, moved)
    except InputError as error:
        if not (data := record.config["data"].get("path")):
            raise
        raise InputError(
            f"{error}\nThe pack was made with the data {data}. Give the place of that same data "
            "with --set data.path=PLACE."
        ) from error
    outcome, notes = trained_again(planned, record)
    repeated = selected(
        outcome.selected, pack.manifest.rule_of_run(record.run_id, record.config["seed"])
    )
    if pack.manifest.select == SEED_AGREEMENT:
        # That rule needs the other seeds, so the checkpoint is taken as it is reported.
        repeated = next(
            (p for p in outcome.curve if p["step"] == float(row["step"] or 0)), repeated
        )
    return Repetition(_scores(row), repeated, notes)


def _scores(row: _Row) -> Metrics:
    try:
        # A spreadsheet would take a negative number for a formula, were it not for the quote.
        scores = {name: float(row[name].lstrip("'")) for name in SCORES if row.get(name)}
        return scores or {"validation_loss": float(row["validation_loss"])}
    except (KeyError, ValueError) as error:
        raise InputError(f"{RESULTS} in the pack lacks a score of {row['run_id']}.") from error


def _moved_data(pack: Pack, data: Mapping[str, Any], folders: Sequence[Path]) -> dict[str, Any]:
    """The data's paths that lead to files if the study file is taken to be in one of `folders`."""
    origin = pack.manifest.origin

    def moved(value: Any) -> Any:
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            new = {key: moved(item) for key, item in items}
            return new if isinstance(value, dict) else list(new.values())
        if origin and origin.file and isinstance(value, str) and Path(value).is_absolute():
            relative = os.path.relpath(value, Path(origin.file).parent)
            places = (os.path.normpath(folder / relative) for folder in folders)
            return next((place for place in places if _exists(place)), value)
        return value

    return {key: moved(value) for key, value in data.items() if key not in ("kind", "backbone")}


def _other_packages(record: RunRecord) -> Iterator[str]:
    for name, then in packages_of(record).items():
        now = "none"
        with suppress(PackageNotFoundError, ValueError):
            now = version(name)
        if now != then and name not in ("ray", "mlflow"):
            yield f"The runs had {name} {then}, and this machine has {now}."


def _exists(path: str) -> bool:
    """The last part of the path may be a pattern."""
    place = Path(path)
    return place.exists() or ("*" in place.name and any(place.parent.glob(place.name)))

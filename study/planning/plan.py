"""Makes the plan of a study, by calling the steps of planning in order."""

import getpass
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.core.past import Past, PastOf
from study.core.records import Manifest, Origin
from study.core.user_code.loader import LoadedCode
from study.planning.cells import PlannedCell, distinct_runs, distinct_spaces, plan_cells
from study.planning.configurations import ConfigurationBuilder, PlannedRun
from study.planning.data_cells import DataReader
from study.planning.display_names import check_names
from study.planning.selection_rule import default_metric, own_rules, selection_rule
from study.planning.spaces import Space
from study.planning.study_file.bundled import bundled_studies, find_study
from study.planning.study_file.document import Document
from study.planning.study_file.from_python import document_of
from study.planning.study_file.spec import Spec, read_spec
from study.planning.warnings import cell_warnings, plan_warnings


@dataclass(frozen=True)
class Plan:
    """Everything that a study asks to train, whether or not it has been trained already.

    Attributes:
        spec: The validated study file.
        manifest: The description of the study that is stored in MLflow.
        runs: The runs of the untuned cells, without duplicates.
        spaces: The search spaces of the tuned cells, without duplicates.
        cells: The cells, in the order of the manifest.
    """

    spec: Spec
    manifest: Manifest
    runs: list[PlannedRun]
    spaces: list[Space]
    cells: list[PlannedCell]

    @property
    def code(self) -> set[LoadedCode]:
        """All the user's code that its cells use."""
        parts = [part for c in self.cells for part in (c.data.component, c.configuration.component)]
        codes = (code for p in parts for code in (p.code, p.backbone, *p.networks.values()))
        return set(filter(None, codes))


def make_plan(
    study: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    root: Path = Path(),
    past_of: PastOf | None = None,
) -> Plan:
    """Plans a file, a bundled study or a dict, and raises an `InputError` at the first mistake.

    A dict's arrays and data frames are written to the study's folder under `root`.
    """
    if isinstance(study, Mapping):
        return plan_document(document_of(study, overrides, root), past_of)
    path, shown_as = find_study(study)
    return plan_document(Document.read(path, shown_as, overrides), past_of)


def origin_of(document: Document) -> Origin:
    """Describes the study file, and who runs it."""
    file = os.path.normpath(document.path.parent.resolve() / document.path.name)
    if document.path in bundled_studies().values():
        file = document.path.stem
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return Origin(
        file=file if document.is_file else "",
        text=document.text.decode(errors="replace"),
        overrides=list(document.overrides),
        user=user,
        host=socket.gethostname(),
    )


def plan_document(document: Document, past_of: PastOf | None = None) -> Plan:
    """Plans a study whose YAML has been parsed already."""
    spec = read_spec(document)
    origin = origin_of(document)
    past = past_of(spec.name, origin) if past_of else Past()
    reader = DataReader(spec, past)
    builder, data_choices = ConfigurationBuilder(document, reader, past), reader.choices()
    shapes = [reader.cell(choice.values).shape for choice in data_choices]
    spec = replace(spec, select=selection_rule(spec, shapes))
    cells = plan_cells(spec, data_choices, reader, builder)
    spec.check_run_count(sum(spec.runs_per_cell(bool(cell.space)) for cell in cells))
    runs, spaces = distinct_runs(cells, spec.seeds), distinct_spaces(cells)
    if not runs and not spaces:
        reasons = " ".join(cell_warnings(cells))
        raise document.error(("methods",), f"all decline the data, so nothing can run. {reasons}")
    rules = own_rules(spec, cells)
    manifest = Manifest(
        name=spec.name,
        select=spec.select,
        seeds=list(spec.seeds),
        cells=[cell.record(rules.get(cell.label, "")) for cell in cells],
        warnings=plan_warnings(spec, cells) + check_names(spec, cells),
        search=spec.search if spaces else None,
        published=spec.published,
        inputs=reader.inputs,
        max_seeds=spec.max_seeds,
        metric=spec.metric or default_metric(cells),
        margin=spec.margin,
        data=reader.summaries,
        names=spec.names,
        origin=origin,
    )
    plan = Plan(spec, manifest, runs, spaces, cells)
    present = {code.version: code.summary for code in plan.code if not code.is_stored}
    return replace(plan, manifest=manifest.model_copy(update={"present_code": present}))

"""Makes the plan of a study, by calling the steps of planning in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.core.records import Manifest
from study.planning.cells import distinct_runs, distinct_spaces, plan_cells
from study.planning.configurations import ConfigurationBuilder, PlannedRun
from study.planning.data_cells import DataReader
from study.planning.display_names import check_names
from study.planning.selection_rule import selection_rule
from study.planning.spaces import Space
from study.planning.study_file.bundled import find_study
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
    """

    spec: Spec
    manifest: Manifest
    runs: list[PlannedRun]
    spaces: list[Space]


def make_plan(
    study: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), root: Path = Path()
) -> Plan:
    """Plans a file, a bundled study or a dict, and raises an `InputError` at the first mistake.

    A dict's arrays and data frames are written to the study's folder under `root`.
    """
    if isinstance(study, Mapping):
        return plan_document(document_of(study, overrides, root))
    path, shown_as = find_study(study)
    return plan_document(Document.read(path, shown_as, overrides))


def plan_document(document: Document) -> Plan:
    """Plans a study whose YAML has been parsed already."""
    spec = read_spec(document)
    reader = DataReader(spec)
    builder, data_choices = ConfigurationBuilder(document, reader), reader.choices()
    shapes = [reader.cell(choice.values).shape for choice in data_choices]
    spec = replace(spec, select=selection_rule(spec, shapes))
    cells = plan_cells(spec, data_choices, reader, builder)
    spec.check_run_count(sum(spec.runs_per_cell(bool(cell.space)) for cell in cells))
    runs, spaces = distinct_runs(cells, spec.seeds), distinct_spaces(cells)
    if not runs and not spaces:
        reasons = " ".join(cell_warnings(cells))
        raise document.error(("methods",), f"all decline the data, so nothing can run. {reasons}")
    manifest = Manifest(
        name=spec.name,
        select=spec.select,
        seeds=list(spec.seeds),
        cells=[cell.record() for cell in cells],
        warnings=plan_warnings(spec, cells) + check_names(spec, cells),
        search=spec.search if spaces else None,
        published=spec.published,
        inputs=reader.inputs | builder.inputs,
        max_seeds=spec.max_seeds,
        metric=spec.metric or "",
        margin=spec.margin,
        data=reader.summaries,
        names=spec.names,
    )
    return Plan(spec, manifest, runs, spaces)

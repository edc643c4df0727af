"""Summarises the files that a kind of data has read."""

from collections import Counter

from study.core.data_summary import DataSummary, DomainSummary, left_out_note
from study.core.words import listed
from study.datasets.audit.labels import class_counts, in_class_order, shared_classes
from study.datasets.base import DataKind
from study.datasets.domain import Files, ReadFiles
from study.datasets.file_kind import FileKind

_MOST_COUNTS = 20_000
"""The summary is stored with the study, so beyond this many counts it has each domain's first."""


def summarise(kind: DataKind, files: Files, features: int) -> DataSummary | None:
    """Return the summary of data that was read from files, and otherwise None."""
    if not isinstance(kind, FileKind):
        return None
    left_out = files.left_out if isinstance(files, ReadFiles) else []
    notes = [left_out_note(group.domain, group.reason, list(group.names)) for group in left_out]
    notes += files.notes if isinstance(files, ReadFiles) else []
    domains, most_classes = [], max(1, _MOST_COUNTS // len(files))
    unused = Counter(group.domain for group in left_out for _ in group.names)
    for name, domain in files.items():
        if len(counts := class_counts(domain)) > most_classes:
            notes.append(f"Of the {len(counts):,} classes of {name}, the first are counted.")
        domains.append(
            DomainSummary(
                name=name,
                rows=len(domain.y),
                classes=dict(list(counts.items())[:most_classes]),
                unlabelled=len(domain.y) - domain.labelled,
                splits={} if domain.splits is None else Counter(domain.splits.tolist()),
                left_out=unused[name],
            )
        )
    if kind.shared_classes:
        used = [files[name] for name in kind.offered(files)]
        every = {label for domain in used for label in domain.classes}
        if dropped := in_class_order(every - shared_classes(used)):
            notes.append(f"shared_classes drops the rows with the label {listed(dropped)}.")
    return DataSummary(source=kind.path.name, features=features, domains=domains, notes=notes)

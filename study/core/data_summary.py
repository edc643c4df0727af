"""What was read from a data set's files. `study plan` and the report both show it."""

from pydantic import BaseModel

from study.core.words import counted, listed

_CLASSES_SHOWN = 12


class DomainSummary(BaseModel, frozen=True):
    """One domain as it was read, after `class_map`.

    Attributes:
        classes: The number of rows with each label.
        splits: The number of rows from each of the data set's own splits.
        left_out: The number of its files that were not used.
    """

    name: str
    rows: int
    classes: dict[str, int]
    unlabelled: int
    splits: dict[str, int] = {}
    left_out: int = 0


class DataSummary(BaseModel, frozen=True):
    """One data set as it was read.

    Attributes:
        source: The name of its file or folder.
        features: The number of features that a method gets.
        notes: Sentences about the files that were left out and the classes that are dropped.
    """

    source: str
    features: int
    domains: list[DomainSummary]
    notes: list[str] = []

    def domain_table(self) -> list[list[str]]:
        """A header, and a row of sizes for each domain."""
        has_splits = any(domain.splits for domain in self.domains)
        table = [["domain", "rows", "features", "classes", "unlabelled", "files left out"]]
        table[0] += ["splits"] * has_splits
        for domain in self.domains:
            sizes = (domain.rows, self.features, len(domain.classes), domain.unlabelled)
            splits = ", ".join(f"{split} {rows:,}" for split, rows in domain.splits.items())
            counts = [f"{count:,}" for count in (*sizes, domain.left_out)]
            table.append([domain.name, *counts, *[splits] * has_splits])
        return table

    def class_table(self, whole: bool = True) -> list[list[str]]:
        """A header, and a row for each class with its count in each domain.

        Unless it is `whole`, a long table shows a few classes, first those that a domain lacks.
        """
        classes = list(dict.fromkeys(name for domain in self.domains for name in domain.classes))
        labelled = [domain for domain in self.domains if domain.classes]
        shown = classes
        if not whole and len(classes) > _CLASSES_SHOWN:
            by_need = sorted(classes, key=lambda name: all(name in d.classes for d in labelled))
            shown = by_need[: _CLASSES_SHOWN - 1]
        table = [["class", *(domain.name for domain in labelled)]]
        table += [[name, *(f"{d.classes.get(name, 0):,}" for d in labelled)] for name in shown]
        if others := set(classes) - set(shown):
            rest = (sum(domain.classes.get(name, 0) for name in others) for domain in labelled)
            table.append([f"({len(others):,} more)", *(f"{count:,}" for count in rest)])
        return table


def left_out_note(domain: str, reason: str, names: list[str]) -> str:
    """Says which files were not used, as in "Left out of art: 2 files ending in .txt (a, b)"."""
    place = f" of {domain}" if domain else ""
    return f"Left out{place}: {counted(len(names), 'file')} {reason} ({listed(names, 3)})."

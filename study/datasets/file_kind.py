"""The base class for real data that is read from files."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from study.core.data import SHARED_VALUES, DataShape, Task
from study.core.errors import SettingError
from study.core.settings import Mark
from study.datasets import labels, values
from study.datasets.base import EACH
from study.datasets.domain import Domain, Files, ReadFiles
from study.datasets.observed import ObservedKind
from study.datasets.protocol import Protocol
from study.datasets.readers.splits import Splits
from study.datasets.shared_table import SharedTable


class FileKind(ObservedKind):
    """Real data that is read from files. A domain without any labels can only be a target.

    Attributes:
        path: The file or folder that holds the data.
        target: The target domain, given by its name or by a word that only its name contains, in
            any letter case. The default, `each`, makes every domain the target in turn. If some
            domains have no labels, `each` means only those. With `none`, or with only one domain,
            there is no target, and held-out rows of every domain are scored.
        task: What the labels are: the classes of a `classification`, or the numbers of a
            `regression`. With `none` there are no labels and no target.
        splits: Which of the data set's own splits to read, such as `[train, test]`. By default a
            domain has the rows of all its splits. `none` says that a name such as `test` is that
            of a domain or a class, and not of a split.
        class_map: New names for labels, such as `{back_pack: backpack}`. `null` means no label. A
            map under a domain's name, as in `{webcam: {1: 0, 2: 1}}`, is for that domain alone.
        shared_classes: Whether to keep only the classes that all the domains in use have.
        unseen_classes: Set this to accept a target with classes that no source has. Their rows
            count as wrong.
        shifted_labels: Set this to accept one domain whose labels start at 0 and another whose
            labels start at 1. Otherwise that is reported as a likely mistake.
    """

    path: Annotated[Path, Mark.LOCATION]
    target: str | None = EACH
    task: Annotated[Literal["classification", "regression", "none"], Mark.LOCATION] = (
        "classification"
    )
    splits: Annotated[Splits, Mark.LOCATION] = None
    class_map: Annotated[labels.ClassMap, Mark.LOCATION] = Field(default={})
    shared_classes: bool = False
    unseen_classes: Annotated[bool, Mark.LOCATION] = False
    shifted_labels: Annotated[bool, Mark.LOCATION] = False

    def load(self) -> Files:
        """Read the data, and apply `class_map` and the usual marks for a missing label."""
        files = self.read()
        if self.task == "classification" and not values.are_values(files):
            changed = labels.relabelled(files, self.class_map)
        else:
            for key in ("class_map", "shared_classes"):
                if getattr(self, key):
                    raise SettingError(key, "is for one column of classes. Remove it.")
            changed = values.converted(files, self.task)
        if type(files) is dict or not isinstance(files, dict):
            files = ReadFiles(files)
        files.update(changed)
        return files

    def names(self, files: Files) -> list[str]:
        """Return the names of the domains, in the order in which they were read."""
        return list(files)

    def has_target(self, files: Files) -> bool:
        """Return False without labels, for a single domain, and for `target: none`."""
        is_none = self.target == "none" and "none" not in files
        if self.task != "none" and len(files) > 1:
            return not is_none
        if not is_none and self.target not in (None, EACH):
            reason = "has one domain" if len(files) == 1 else "has no labels"
            raise SettingError("target", f"is {self.target}, but the data {reason}. Remove it.")
        return False

    def unlabelled(self, files: Files) -> list[str]:
        """Return the domains in which no row has a label, if the task needs labels."""
        if self.task == "none":
            return []
        return [name for name, domain in files.items() if not domain.known.any()]

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain as it was read, but for the rows that `shared_classes` drops."""
        domain = files[name]
        if not self.shared_classes:
            return domain
        shared = labels.shared_classes(files[used] for used in self.in_use(files))
        return domain.only(np.isin(domain.y.astype(str), [*shared, ""]))

    def gather(self, files: Files, use_gpu: bool) -> Files:
        """Scale a large data set once, into a table that all runs share."""
        if not isinstance(files, ReadFiles) or not self._is_shared(files):
            return files
        protocol, fitted = Protocol.of(self), None
        if protocol.target_holdout or self.scale == "source":
            fitted = (self._target(files), protocol.model_dump_json())
        used = frozenset(self.in_use(files))
        key = (used, self.row_norm, self.scale, self.shared_classes, fitted)
        if key not in files.gathered:
            domains = self._used(files)
            files.gathered[key] = SharedTable.scaled(domains, self._fit_scaling(domains, files))
        return files.gathered[key]

    def shape(self, files: Files, seed: int) -> DataShape:
        """Return the shape of the data set. A large one is not scaled for that."""
        is_shared = self._is_shared(files)
        return super().shape(SharedTable.of_zeros(self._used(files)) if is_shared else files, seed)

    def cautions(self, files: Files) -> list[str]:
        """Return the reader's warnings and those about labels. Raise if the classes differ."""
        names = self.in_use(files)
        read = files.cautions if isinstance(files, ReadFiles) else []
        if self._task(files[names[0]]) != "classes":
            return read + labels.missing_label_cautions({name: files[name] for name in names})
        classes = {name: set(labels.class_counts(files[name])) for name in names}
        if self.shared_classes:
            labels.refuse_few_shared_classes(classes)
        are_shifted = labels.are_shifted(classes, accept=self.shifted_labels)
        if self.has_target(files) and not (
            are_shifted or self.shared_classes or self.unseen_classes
        ):
            labels.refuse_unseen_classes(classes)
        return read + labels.label_cautions({name: self.raw(files, name, 0) for name in names})

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids, with the task and the lack of a target."""
        identity = super().identity(files) | ({} if self.has_target(files) else {"target": "none"})
        is_usual = self.task == "classification"
        return identity if is_usual else identity | {"task": self.task}

    def _task(self, source: Domain) -> Task:
        if self.task == "classification":
            return "classes" if source.y.ndim == 1 else "binary"
        return "regression" if self.task == "regression" else "none"

    def _used(self, files: Files) -> dict[str, Domain]:
        """The domains in use, in an order that does not depend on which is the target."""
        used = self.in_use(files)
        return {name: self.raw(files, name, 0) for name in files if name in used}

    def _is_shared(self, files: Files) -> bool:
        """A user's kind that prepares its rows in its own way gets the files as they were read."""
        steps = (type(self).raw, type(self).prepared, type(self).build)
        is_standard = all(step.__module__.startswith("study.") for step in steps)
        return (
            is_standard and sum(files[name].x.size for name in self.in_use(files)) > SHARED_VALUES
        )

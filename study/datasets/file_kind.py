"""The base classes for real data that is read from files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from study.core.data import SHARED_VALUES, Array, DataShape, Task
from study.core.errors import SettingError
from study.core.settings import Mark, digest
from study.datasets.audit import labels, overlap, values
from study.datasets.audit.copies import with_ties
from study.datasets.base import EACH
from study.datasets.domain import Domain, Files, ReadFiles
from study.datasets.find.splits import NO_SPLIT, Splits
from study.datasets.names import LetterCase
from study.datasets.observed import ObservedKind
from study.datasets.protocol import Protocol
from study.datasets.shared_table import SharedTable

_SHARED_TABLES = 2
"""Scaling by the sources makes a table for each target, so only the latest few are kept."""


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
        duplicates: With `separate`, equal rows stay on one side of every split, and the target's
            rows and groups are left out of the sources. `keep` leaves them where they are, as a
            published protocol may. It also accepts a list that gives one image two labels.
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
    duplicates: Annotated[Literal["separate", "keep"], Mark.LOCATION] = "separate"

    def load(self) -> Files:
        """Read the data, correct its labels, and find the rows that belong together."""
        read = self.read()
        files = read if isinstance(read, ReadFiles) else ReadFiles(read)
        if self.task == "classification" and not values.are_values(files):
            files.update(labels.relabelled(files, self.class_map))
        else:
            for key in ("class_map", "shared_classes"):
                if getattr(self, key):
                    raise SettingError(key, "is for one column of classes. Remove it.")
            files.update(values.converted(files, self.task))
        files.update(self._with_ties(files, self._contents(files)) if self._reads_raw() else {})
        if type(read) is dict or read is files or not isinstance(read, dict):
            return files
        read.update(files)  # A user's own class of mapping may carry more than the domains.
        return read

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
        return [name for name, domain in files.items() if not domain.labelled]

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain as it was read."""
        return files[name]

    def used(self, files: Files, seed: int) -> dict[str, Domain]:
        """Return the domains in use, without the rows that `shared_classes` drops."""
        domains = super().used(files, seed)
        domains |= {} if self._reads_raw() else self._with_ties(domains, None)
        if not self.shared_classes:
            return domains
        # The target must keep the same rows, whichever sources a seed has drawn.
        offered = (self.raw(files, name, seed) for name in self.offered(files))
        shared = labels.shared_classes(offered if self.drawn else domains.values())

        def only_shared(domain: Domain) -> Domain:
            return domain.only(np.isin(domain.y.astype(str), [*shared, ""]))

        return {n: d.once("shared", shared, partial(only_shared, d)) for n, d in domains.items()}

    def gather(self, files: Files, use_gpu: bool) -> Files:
        """Scale a large data set once, into a table that all runs share."""
        values = sum(files[name].x.size for name in self.in_use(files))
        if not (isinstance(files, ReadFiles) and self._is_standard() and values > SHARED_VALUES):
            return files
        domains = self.used(files, 0)
        divider = self._divider(domains, files)
        masks = {name: divider.unseen(name) for name in self._fitted(domains, divider)}
        fitted = frozenset((n, m is None or m.tobytes()) for n, m in masks.items())
        known = self._known_features(domains, divider)
        rows = (frozenset(domains), self.shared_classes, fitted)
        key = (rows, known is None or known.tobytes(), self.row_norm, self.scale)
        if key not in files.gathered:
            tables = [k for k, table in files.gathered.items() if isinstance(table, SharedTable)]
            for old in tables[: 1 - _SHARED_TABLES]:
                del files.gathered[old]
            # The order must not depend on the target, since several share the table.
            domains = {name: domains[name] for name in files if name in domains}
            files.gathered[key] = SharedTable.scaled(*self._fit_scaling(domains, divider))
        return files.gathered[key]

    def shape(self, files: Files, seed: int) -> DataShape:
        """Return the shape of the data set, without building it."""
        return self._shape(files, seed) if self._is_standard() else super().shape(files, seed)

    def cautions(self, files: Files) -> list[str]:
        """Return the warnings about the files, labels and copies. Raise if the classes differ."""
        names, cautions = self.in_use(files), list(getattr(files, "cautions", ()))
        has_classes = self._task(files[names[0]]) == "classes"
        if has_classes:
            classes = {name: files[name].classes for name in names}
            if self.shared_classes:
                labels.refuse_few_shared_classes(classes)
            are_shifted = labels.are_shifted(classes, accept=self.shifted_labels)
            if self.has_target(files) and not (
                are_shifted or self.shared_classes or self.unseen_classes
            ):
                labels.refuse_unseen_classes(classes)
        domains = self.used(files, 0)
        check = labels.label_cautions if has_classes else labels.missing_label_cautions
        in_order = {name: domains[name] for name in files if name in domains}
        first = files[next(iter(in_order))]  # They are the same, whichever is the target.
        cautions += first.once(
            "cautions", (*in_order, self.shared_classes), partial(check, in_order)
        )
        if self.duplicates == "keep":
            return cautions
        return cautions + overlap.cautions(domains, self._divider(domains, files))

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids. Tied rows count only in the data that has some."""
        identity = super().identity(files) | ({} if self.has_target(files) else {"target": "none"})
        identity |= {} if self.task == "classification" else {"task": self.task}
        domains = self.used(files, 0)
        divider = self._divider(domains, files)
        if any(ties := [part.ties for part in divider.divide(0).parts]):
            identity["ties"] = digest(ties)
        is_target_seen = divider.target and self.target_holdout != 1 and self.train_on == "sources"
        if is_target_seen and divider.target not in self._fitted(domains, divider):
            # These are the cases in which leaving the target out does more than scale the rows.
            fills = self.scale == "none" and any(d.has_missing for d in domains.values())
            if fills or self._known_features(domains, divider) is not None:
                identity["fitted"] = "sources"
        return identity

    def rows_in_words(self, files: Files) -> str:
        """Also say what the sources share with the target, and if a test split is trained on."""
        domains = self.used(files, 0)
        return overlap.caption(domains, self._divider(domains, files), Protocol.of(self))

    def _task(self, source: Domain) -> Task:
        if self.task == "classification":
            return "classes" if source.y.ndim == 1 else "binary"
        return "regression" if self.task == "regression" else "none"

    def _with_ties(self, files: Files, contents: Mapping[str, Array] | None) -> Files:
        columns = self._categories(next(iter(files.values()))).values()
        widths = [1 if categories is None else len(categories) for categories in columns]
        return with_ties(files, self._has_own_groups(), contents, widths)

    def _reads_raw(self) -> bool:
        """Whether the rows stay as they were read. A user's kind may choose among them."""
        return type(self).raw is FileKind.raw

    def _has_own_groups(self) -> bool:
        return False

    def _contents(self, files: Files) -> Mapping[str, Array] | None:
        """For rows that only stand for their content, as images do, a hash of each."""
        return None

    def _is_standard(self) -> bool:
        """A user's kind that prepares its rows in its own way gets the files as they were read."""
        steps = (type(self).raw, type(self).prepared, type(self).build)
        return all(step.__module__.startswith("study.") for step in steps)


class IndexedKind(FileKind):
    """The built-in kinds of real data, which find their files, read them and audit the result.

    Attributes:
        group: The column or array that says which rows belong together, such as `patient`. A
            group stays on one side of every split, and is not a feature. A list names several
            columns. Write `[domain, patient]` if each domain numbers its own groups.
        letter_case: Whether labels or categories such as `A` and `a` are two values (`keep`) or
            one (`ignore`). It is needed only if one file has both.
    """

    group: Annotated[str | tuple[str, ...] | None, Mark.LOCATION] = None
    letter_case: Annotated[LetterCase, Mark.LOCATION] = None

    @property
    def group_columns(self) -> list[str]:
        """The columns or arrays that `group` names."""
        names = [self.group] if isinstance(self.group, str) else self.group or ()
        return [name for name in names if name != "domain"]

    def load(self) -> Files:
        """Also check that the data has the splits and groups that the study file names."""
        if self.group and not self.group_columns:
            raise SettingError("group", "needs a column beside domain, as in [domain, patient].")
        files = super().load()
        splits = set().union(*(domain.split_names for domain in files.values()))
        if isinstance(self.splits, tuple) and splits <= {NO_SPLIT} - {*self.splits}:
            raise SettingError("splits", "is set, but the data has no splits. Remove it.")
        if self.group and (lacking := [name for name in files if files[name].groups is None]):
            raise SettingError("group", f"names no array or column of {lacking[0]}. Add it.")
        return files

    def _has_own_groups(self) -> bool:
        return isinstance(self.group, tuple) and "domain" in self.group

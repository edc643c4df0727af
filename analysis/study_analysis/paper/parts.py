"""Finds the cells that one of a paper's tables or figures shows, on each of its data sets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from study.core.errors import InputError, SettingError, suggest
from study.core.paper import Selection
from study.core.records import flatten, is_same_value, plain
from study.core.selection import LAST, RULES
from study.core.statistics.cells import DATA_SET_AXES
from study.store.reader import StoredStudy
from study_analysis import names
from study_analysis.choices import chosen, chosen_text
from study_analysis.custom import matching
from study_analysis.layouts import Tabulator
from study_analysis.paper.display import check_apart, name_warnings, names_of, shared_names
from study_analysis.selection import CellResult, Key, axes_of, grouped, rule_applies

Rescorer = Callable[[Tabulator, str], tuple[Tabulator, str]]
"""Computes a metric that the runs did not record. Returns the results with it, and its name."""


@contextmanager
def about(key: str) -> Iterator[None]:
    """Blames any `InputError` of the block on this key."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{key}.{error.key}", error.problem) from error
    except InputError as error:
        raise SettingError(key, str(error)) from error


@dataclass(frozen=True)
class Part:
    """What a table or a figure shows of one data set.

    Attributes:
        is_named: Whether `name` says what the data is, and is not just the name of its study.
        tabulator: All the results on that data set, with their display names.
        display: Those names.
        candidates: The cells at the methods' stated values. A setting is chosen on all of them, so
            that a table of one target agrees with that of all targets.
        cells: Those of them that are also at the data's stated values.
        stated: The axes that `where` names.
        choice: For each method, the axes on which the selection rule chooses its value.
    """

    name: str
    is_named: bool
    tabulator: Tabulator
    display: Mapping[str, str]
    metrics: Key
    candidates: list[CellResult]
    cells: list[CellResult]
    stated: Key = ()
    choice: Mapping[str, Key] = field(default_factory=dict)

    @property
    def chosen_axes(self) -> Key:
        """The axes on which some method is chosen."""
        return tuple(dict.fromkeys(axis for own in self.choice.values() for axis in own))

    def at_chosen(self) -> list[CellResult]:
        """The cells, with each method at the values that the rule prefers."""
        picks = {result for given in self._choices() for result in chosen(*given)}
        return [result for result in self.cells if result in picks]

    def chosen_text(self) -> str:
        """Sentences on those values."""
        return " ".join(filter(None, (chosen_text(*given) for given in self._choices())))

    def _choices(self) -> Iterator[tuple[list[CellResult], str, Key]]:
        for (label,), own in grouped(self.candidates, ["label"]).items():
            yield own, self.tabulator.rule, self.choice.get(label, ())


class Studies:
    """A paper's studies, by label. Use it within `names.displayed_as(shared_names)`."""

    def __init__(
        self,
        by_label: Mapping[str, Sequence[StoredStudy]],
        own_names: Mapping[str, str],
        rescorer: Rescorer,
    ) -> None:
        self._by_label, self._rescorer = by_label, rescorer
        self._made: dict[tuple[str, str | None, Key], tuple[Tabulator, Key]] = {}
        self.shared_names = shared_names(own_names, [s for own in by_label.values() for s in own])
        check_apart(set(by_label), self.shared_names)
        self.warnings = name_warnings(own_names, by_label)
        self._names = {
            label: names_of(own, own_names, self.shared_names) for label, own in by_label.items()
        }

    def parts(self, wanted: Selection, whole_studies: bool = False) -> list[Part]:
        """A part for each data set of the wanted studies or, with `whole_studies`, each study."""
        if wanted.select and wanted.select not in RULES:
            hint = suggest(wanted.select, RULES)
            raise SettingError("select", f"is {wanted.select}, which is no selection rule. {hint}")
        parts = []
        for label in dict.fromkeys(map(self._label, wanted.study or self._by_label)):
            whole, metrics = self._tabulator(label, wanted.select, wanted.metric)
            for own in [whole] if whole_studies else whole.by_data_set():
                is_own_name = any(s.manifest.name == label for s in self._by_label[label])
                name, is_named = names.shown(label), names.shown(label) != label or not is_own_name
                if own.data_set:
                    name, is_named = names.shown(own.data_set), True
                    name += f" of {names.shown(label)}" if self._is_taken(name, label) else ""
                if wanted.select and not rule_applies(wanted.select, own.results):
                    problem = f"is {wanted.select}, but no run of {name} has that score."
                    raise SettingError("select", f"{problem} Give another rule, or none.")
                cells, scores = list(own.results), metrics or tuple(own.headline()[:1])
                parts.append(Part(name, is_named, own, self._names[label], scores, cells, cells))
        for name, values in wanted.where.items():
            with about("where"):
                parts = _narrowed(parts, find_axis(parts, name), name, values)
        return parts

    def _is_taken(self, name: str, label: str) -> bool:
        """Whether another study, or one of its data sets, has this name."""
        for other in (other for other in self._by_label if other != label):
            own = self._tabulator(other, LAST, ())[0].by_data_set()
            if name in (names.shown(part.data_set or other) for part in own):
                return True
        return False

    def _label(self, name: str) -> str:
        found = (label for label in self._by_label if name in (label, names.shown(label)))
        if (label := next(found, None)) is None:
            hint = suggest(name, self._by_label)
            raise SettingError("study", f"has {name}, which is none of the studies. {hint}")
        return label

    def _tabulator(self, label: str, select: str | None, metrics: Key) -> tuple[Tabulator, Key]:
        if (label, select, metrics) not in self._made:
            studies = self._by_label[label]
            if not select and len(rules := {study.manifest.select for study in studies}) > 1:
                problem = f"is missing, and the studies of {label} select by different rules"
                raise SettingError("select", f"{problem}: {', '.join(sorted(rules))}.")
            tabulator, found = Tabulator.of(studies, select), []
            for metric in metrics:
                with about("metric"):
                    tabulator, name = self._rescorer(tabulator, metric)
                if name not in (recorded := tabulator.metrics()):
                    hint = suggest(name, recorded)
                    raise SettingError(
                        "metric", f"has {name}, which {label} did not record. {hint}"
                    )
                found.append(name)
            self._made[label, select, metrics] = (
                tabulator.with_names(self._names[label]),
                tuple(found),
            )
        return self._made[label, select, metrics]


def find_axis(parts: Sequence[Part], name: str, with_tuned: bool = False) -> str:
    """The dotted name of an axis that some part has. `label` stands for the method."""
    results = [result for part in parts for result in part.tabulator.results]
    tuned = [setting for result in results for setting in result.cell.ranges]
    axes = ["label", "study", *axes_of(results)]
    axes += (setting for setting in dict.fromkeys(tuned) if with_tuned and setting not in axes)
    if not any(name in (axis, names.short(axis), axis.partition(".")[2]) for axis in axes):
        if any(name in (setting, setting.partition(".")[2]) for setting in tuned):
            raise InputError(f"has {name}, which a search tunes. Only a grid is an axis.")
        hint = suggest(name, (axis.partition(".")[2] or names.short(axis) for axis in axes))
        raise InputError(f"has {name}, which is no axis. {hint}")
    return names.find_axis("is ambiguous:", name, axes)


def find_axes(parts: Sequence[Part], key: str, given: Sequence[str]) -> Key:
    """The same for the list of axes under a key."""
    with about(key):
        return tuple(dict.fromkeys(find_axis(parts, name, key == "choose") for name in given))


def _narrowed(parts: Sequence[Part], axis: str, name: str, values: Key) -> list[Part]:
    """Keeps the cells at these values, in their order. A method that lacks the axis stays."""
    if axis == "study":
        raise SettingError(name, "is not an axis. Name the studies under the key study.")
    order: dict[CellResult, int] = {}
    for position, value in enumerate(values):
        found = []
        for part in parts:
            with names.displayed_as(part.display):
                found += matching(part.tabulator.results, axis, value)
        if not found:
            known = grouped((r for part in parts for r in part.tabulator.results), [axis])
            hint = suggest(value, [text for (text,) in known if text])
            raise SettingError(name, f"has {value}, which matches no cell. {hint}")
        order |= dict.fromkeys(found, position)

    def kept(cells: Sequence[CellResult]) -> list[CellResult]:
        own = [result for result in cells if result in order or axis not in result.coordinates]
        ranked = iter(sorted((r for r in own if r in order), key=order.__getitem__))
        return [next(ranked) if result in order else result for result in own]

    swept = {result.cell.label for result in order}
    narrowed = []
    for part in parts:
        candidates = part.candidates if axis.startswith("data.") else kept(part.candidates)
        if not (cells := kept(part.cells)):
            if axis in DATA_SET_AXES:
                continue
            raise SettingError(name, f"leaves no cell of {part.name}. Add one of its values.")
        if axis.startswith("method."):
            _check_fixed(part, [r for r in cells if r.cell.label in swept], axis, name, values)
        stated = (*part.stated, axis)
        narrowed.append(replace(part, candidates=candidates, cells=cells, stated=stated))
    return narrowed


def _check_fixed(part: Part, cells: list[CellResult], axis: str, name: str, values: Key) -> None:
    """Refuses a method that is at a stated value in one study, and at another in this one."""
    for result in (result for result in cells if axis not in result.cell.axes and result.records):
        own = flatten(result.config)
        text = "tuned" if axis in result.cell.ranges else plain(own.get(axis))
        if axis in own and not any(is_same_value(text, value) for value in values):
            problem = f"does not hold for {result.cell.label} in {part.name}, where it is {text}."
            raise SettingError(name, f"{problem} Make it an axis there, or leave that study out.")

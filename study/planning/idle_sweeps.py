"""Warns of grids and ranges over settings that the data or another setting has switched off."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from study.core.errors import InputError
from study.core.records import cell_name
from study.methods.base import idle_settings
from study.planning.cells import PlannedCell
from study.planning.configurations import Configuration
from study.planning.spaces import Space
from study.planning.study_file.ranges import filled

_Reasons = dict[str, list[str]]
"""By dotted name, why a setting is idle in each configuration, with "" where it has an effect."""


def idle_sweeps(cells: Sequence[PlannedCell]) -> list[str]:
    """Returns a warning for each axis or tuned setting that has no effect, anywhere or in part."""
    trained = [cell for cell in cells if isinstance(cell.configuration, Configuration)]
    reasons = [_reasons(cell) for cell in trained]
    return [*_idle_axes(trained, reasons), *_idle_ranges(trained, reasons)]


def _idle_axes(cells: Sequence[PlannedCell], reasons: Sequence[_Reasons]) -> Iterator[str]:
    """Compares the cells that differ on one axis alone."""
    rows = defaultdict(list)
    for cell, by_name in zip(cells, reasons, strict=True):
        values = tuple(map(repr, cell.axes.values()))
        for i, axis in enumerate(cell.axes):
            rows[cell.label, axis, values[:i] + values[i + 1 :]].append((cell, by_name[axis]))
    verdicts = defaultdict(list)
    for (label, axis, _), row in rows.items():
        reason = min(reason for _, cell_reasons in row for reason in cell_reasons)
        ids = {cell.space.id if cell.space else _config_id(cell) for cell, _ in row}
        if len(ids) == 1 < len(row):
            reason = reason or "because its values give the same runs"
        # An axis with a single value in a row repeats nothing there.
        verdicts[_owner(label, axis), axis].append((reason, row[0][0] if len(row) > 1 else None))
    for (owner, axis), found in verdicts.items():
        text = f"{owner}: the axis {axis.partition('.')[2]} can have no effect"
        if reason := min(reason for reason, _ in found):
            yield f"{text} {reason}."
        elif repeats := [(reason, cell) for reason, cell in found if reason and cell]:
            reason, cell = repeats[0]
            yield (
                f"{text} {reason}, as in {cell_name(cell.label, cell.axes)}. Use given to sweep it "
                "only where it has one."
            )


def _idle_ranges(cells: Sequence[PlannedCell], reasons: Sequence[_Reasons]) -> Iterator[str]:
    found = defaultdict(set)
    for cell, by_name in zip(cells, reasons, strict=True):
        for name in cell.space.ranges if cell.space else ():
            found[_owner(cell.label, name), name].update(by_name[name])
    for (owner, name), texts in found.items():
        if idle := texts - {""}:
            text = f"{owner}: tuning {name.partition('.')[2]} can have no effect {min(idle)}"
            advice = ", which some trials will meet. Use given to tune it only where it has one."
            yield text + (advice if "" in texts else ".")


def _reasons(cell: PlannedCell) -> _Reasons:
    assert isinstance(cell.configuration, Configuration)
    reasons: _Reasons = defaultdict(list)
    for tuned, configuration in _samples(cell.space) if cell.space else [([], cell.configuration)]:
        data = configuration.data
        method = idle_settings(configuration.method, configuration.component.settings, data.shape)
        idle = {f"method.{name}": reason for name, reason in method.items()}
        idle |= {f"data.{name}": reason for name, reason in data.settings.idle().items()}
        for name in (*cell.axes, *tuned):
            reasons[name].append(idle.get(name, ""))
    return reasons


def _samples(space: Space) -> Iterator[tuple[list[str], Configuration]]:
    """Yields configurations that show what can be switched off, with the settings tuned in each.

    Every listed value occurs. Numbers are at their highest, because 0 is what switches a term off.
    """
    points = space.highest()
    for name in space.ranges:
        for ancestors, tuned in space.cases(name):
            for value in tuned.values[:-1] if tuned.kind == "choice" else ():
                points.append(filled({}, space.ranges, ancestors | {name: value}, -1))
    yield [], space.first
    for point in points:
        # The search skips a combination that the method refuses.
        with suppress(InputError):
            if isinstance(configuration := space.configure(point), Configuration):
                yield list(point), configuration


def _config_id(cell: PlannedCell) -> str:
    assert isinstance(cell.configuration, Configuration)
    return cell.configuration.id


def _owner(label: str, dotted: str) -> str:
    return "data" if dotted.startswith("data.") else label

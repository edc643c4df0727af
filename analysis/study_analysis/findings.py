"""A report's findings in sentences. They restate comparisons, and make none of their own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import NamedTuple

from study.core.scores import PROBES, SEPARATION, SPLIT_AXES
from study.core.statistics.cells import Pair, Purpose, averaged_axes
from study.core.statistics.family import Sample
from study.core.statistics.intervals import Comparison, Verdict
from study_analysis import names
from study_analysis.choices import chosen
from study_analysis.effects import Effect, main_methods
from study_analysis.families import ResultFamily
from study_analysis.harm import choices, harm_warnings
from study_analysis.layouts import Tabulator
from study_analysis.leaders import Lead, leads
from study_analysis.probes import failed_splits, recommendations
from study_analysis.selection import axes_of, grouped
from study_analysis.sources import source_gains
from study_analysis.wording import (
    amount_text,
    column_name,
    row_name,
    settings_text,
    verdict_counts,
)

_MOST_TERMS, _MOST_AXES, _MOST_MEANS, _MOST_SPLITS = 6, 4, 6, 24


class _Finding(NamedTuple):
    """A sentence, with the comparisons of the main score that decide its place."""

    text: str
    comparisons: Sequence[Comparison] = ()

    def rank(self) -> tuple[bool, float]:
        """Clear differences come first, and the larger before the smaller."""
        ranks = ((not _is_clear(c), -abs(c.difference or 0)) for c in self.comparisons)
        return min(ranks, default=(True, 0))


@dataclass(frozen=True)
class Findings:
    """What was found, in sentences.

    Attributes:
        warnings: The values at which all runs diverge, probable harm from adaptation, failed
            splits of the latents, and a baseline that has no result.
        effects: The methods' differences, the largest first: from the baseline, by term and by
            axis. Then what the data does, and what was chosen without labels.
        splits: The n_s that each sweep of it points to.
    """

    warnings: list[str] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    leads: list[Lead] = field(default_factory=list)

    def sentences(self) -> list[str]:
        """All of them as one list, which ends with who leads."""
        splits = self.splits if len(self.splits) <= _MOST_AXES else []  # More would bury the rest.
        return [*self.warnings, *self.effects, *splits, *map(" ".join, self.leads)]


def findings(parts: Sequence[tuple[Tabulator, Sequence[Effect]]]) -> Findings:
    """What was found on each data set, over all its columns."""
    found = Findings()
    for tabulator, effects in parts:
        on = f"On {tabulator.data_set}: " if tabulator.data_set else ""
        found.warnings.extend(on + text for text in _divergences(tabulator))
        found.warnings.extend(on + text for text in harm_warnings(tabulator))
        found.warnings.extend(on + text for text in failed_splits(tabulator))
        if tabulator.scores() and not _favours_a_large_z_s(tabulator):
            family = tabulator.family(tabulator.scores()[0])
            found.warnings.extend(on + text for text in _missing_baseline(family))
            found.effects.extend(on + text for text in _effects(tabulator, family, effects))
            found.leads.extend(Lead(on + claim, certainty) for claim, certainty in leads(tabulator))
        found.effects.extend(on + text for text in choices(tabulator))
        found.splits.extend(on + text for text in islice(recommendations(tabulator), _MOST_SPLITS))
    return found


def _favours_a_large_z_s(tabulator: Tabulator) -> bool:
    """Whether the main score is a label-free one that an axis moves, whatever is learned."""
    is_label_free = tabulator.scores()[0] in (*PROBES, "agreement")
    return is_label_free and any(axis in SPLIT_AXES for axis in tabulator.axes())


def _effects(tabulator: Tabulator, family: ResultFamily, effects: Sequence[Effect]) -> list[str]:
    pairs = [pair for pair in family.pairs() if not pair.first.is_upper_bound]
    picks = set(chosen(tabulator.results, tabulator.rule))
    methods = {sample for sample, cells in family.results.items() if picks.issuperset(cells)}
    averaged = averaged_axes(result.cell for result in tabulator.results)
    by_axis = _axes(effects, family.metric, averaged)[:_MOST_AXES]
    of_methods = [
        *_against_baseline(family, [pair for pair in pairs if pair.first in methods]),
        *sorted(_terms(family, pairs), key=_Finding.rank)[:_MOST_TERMS],
        *(finding for is_of_data, finding in by_axis if not is_of_data),
    ]
    return [
        *(finding.text for finding in sorted(of_methods, key=_Finding.rank)),
        *(finding.text for is_of_data, finding in by_axis if is_of_data),
        *_sources(tabulator, family.metric),
    ]


def _divergences(tabulator: Tabulator) -> Iterator[str]:
    """For each method, the values of the fewest axes at which every run has diverged."""
    for (_, label), cells in grouped(tabulator.results, ["study", "label"]).items():
        lost = {result for result in cells if len(result.diverged) == result.seeds}
        places, own = [], [axis for axis in axes_of(cells) if axis in tabulator.axes()]
        for axes in (axes for count in range(len(own) + 1) for axes in combinations(own, count)):
            for part in grouped(cells, axes).values() if lost else ():
                if lost.intersection(part) and all(len(r.diverged) == r.seeds for r in part):
                    places.append(settings_text(part[0], axes))
                    lost -= set(part)
        if places:
            more = [f"{len(places) - _MOST_MEANS:,} more settings"] * (len(places) > _MOST_MEANS)
            at = "; at ".join(places[:_MOST_MEANS] + more)
            yield f"Every run of {label} diverges{f' at {at}' if at else ''}."


def _missing_baseline(family: ResultFamily) -> Iterator[str]:
    samples = [sample for sample in family.cells if sample.row == family.baseline_row]
    if samples and not any(sample.values for sample in samples):
        name = row_name(family, samples[0])
        yield f"The baseline {name} has no result, so nothing is compared with it. See --baseline."


def _against_baseline(family: ResultFamily, pairs: Sequence[Pair]) -> Iterator[_Finding]:
    if compared := [pair for pair in pairs if pair.purpose == Purpose.BASELINE]:
        compared = [pair for pair in compared if pair.first.averaged > 1] or compared
        text = f"Against {row_name(family, compared[0].second)}, {_summary(family, compared)}"
        yield _Finding(text, [pair.result for pair in compared])


def _terms(family: ResultFamily, pairs: Sequence[Pair]) -> Iterator[_Finding]:
    by_term = defaultdict(list)
    for pair in pairs:
        if pair.purpose == Purpose.TERM:
            ablated = family.results[pair.second][0].cell
            by_term[ablated.ablation_of, ablated.term].append(pair)
    for (_, term), compared in by_term.items():
        text = f"With the term {names.shown(term)}, {_summary(family, compared)}"
        yield _Finding(text, [pair.result for pair in compared])


def _summary(family: ResultFamily, pairs: Sequence[Pair]) -> str:
    """Quotes the largest clear gain and loss, or else the largest difference, and the verdicts."""

    def quoted(candidates: Sequence[Pair]) -> str:
        pair = max(candidates, key=lambda pair: abs(pair.result.difference or 0))
        amount = amount_text(pair.result, family.metric, _at(family, pair.first))
        return f"{row_name(family, pair.first)} {_verb(pair.result, family.metric)} {amount}"

    verdicts = (Verdict.BETTER, Verdict.WORSE)
    clear = filter(None, ([pair for pair in pairs if pair.result.verdict == v] for v in verdicts))
    text = ", and ".join(map(quoted, clear)) or f"nothing is clear. At most, {quoted(pairs)}"
    return f"{text}. Verdicts: {verdict_counts(pair.result for pair in pairs)}."


def _verb(comparison: Comparison, metric: str, loss: str = "loses") -> str:
    return "gains" if names.direction(metric) * (comparison.difference or 0) >= 0 else loss


def _axes(
    effects: Sequence[Effect], main_metric: str, averaged: Sequence[str]
) -> list[tuple[bool, _Finding]]:
    """For each axis, whether it is the data's, and what it does to the main score and one other."""
    by_axis = defaultdict(list)
    for effect in main_methods(effects):
        if effect.values and effect.axes[0] not in averaged and not effect.is_built_in:
            by_axis[effect.cell.study.manifest.name, effect.cell.cell.label, effect.axes].append(
                effect
            )
    ranked = []
    for (*_, (axis,)), own in by_axis.items():
        clear = [
            e for e in own if (e.turn or _is_clear(e.comparison)) and "source_" not in e.metric
        ]
        clear.sort(key=lambda effect: (effect.metric != SEPARATION, -effect.variance_share))
        main = [effect for effect in own if effect.metric == main_metric]
        main = main or [effect for effect in own if effect.metric == SEPARATION]
        if quoted := main + [effect for effect in clear if effect not in main][:1]:
            text = " ".join([_effect_text(quoted[0]), *map(_side_effect_text, quoted[1:])])
            changes = [e.turn.from_first if e.turn else e.comparison for e in main]
            finding = _Finding(text, list(filter(None, changes)))
            ranked.append(((axis.startswith("data."), not clear, finding.rank()), finding))
    return [(rank[0], finding) for rank, finding in sorted(ranked, key=lambda pair: pair[0])]


def _is_clear(comparison: Comparison | None) -> bool:
    return bool(comparison and comparison.verdict in (Verdict.BETTER, Verdict.WORSE))


def _effect_text(effect: Effect) -> str:
    """As in `Raising n_s from 1 to 3 gains iMSDA 5.0 points of accuracy (95% interval ...)`."""
    comparison, metric, label = effect.comparison, effect.metric, effect.cell.cell.label
    assert comparison
    axis, first, last = names.short(effect.axes[0]), effect.values[0], effect.values[-1]
    at, score = f" at {effect.at}" if effect.at else "", names.in_text(metric)
    if effect.turn:
        inner = effect.values[effect.turn.position]
        side = "above" if (effect.turn.from_first.difference or 0) > 0 else "below"
        return (
            f"The {score} of {label}{at} {_turn_verb(effect)} at {axis} {inner}, clearly {side} "
            f"both {first} and {last}{_means_text(effect)}."
        )
    change = f"{'Raising' if effect.is_ordered else 'Changing'} {axis} from {first} to {last}{at}"
    amount = amount_text(comparison, metric, " by its trend" if len(effect.values) > 3 else "")
    amount = f"{_verb(comparison, metric, 'costs')} {label} {amount}{_means_text(effect)}."
    if comparison.verdict == Verdict.EQUIVALENT:
        return f"{change} has no effect beyond the margin. It {amount}"
    if comparison.is_tested and not _is_clear(comparison):
        return f"{change} has no clear effect. On average it {amount}"
    return f"{change} {amount}"


def _side_effect_text(effect: Effect) -> str:
    """As in `MCC rises from 0.61 to 0.80`. The effect is a clear one."""
    if effect.turn:
        at = f"{names.short(effect.axes[0])} {effect.values[effect.turn.position]}"
        return (
            f"Its {names.in_text(effect.metric)} {_turn_verb(effect)} at {at}{_means_text(effect)}."
        )
    verb = "rises" if effect.comparison and (effect.comparison.difference or 0) > 0 else "falls"
    return f"Its {names.in_text(effect.metric)} {verb}{_means_text(effect)}."


def _turn_verb(effect: Effect) -> str:
    return "peaks" if effect.turn and (effect.turn.from_first.difference or 0) > 0 else "dips"


def _means_text(effect: Effect) -> str:
    means = [names.number(mean, effect.metric) for mean in effect.means]
    return f": {' → '.join(means if len(means) <= _MOST_MEANS else [means[0], '…', means[-1]])}"


def _sources(tabulator: Tabulator, metric: str) -> Iterator[str]:
    if clear := [gain for gain in source_gains(tabulator) if _is_clear(gain.comparison)]:
        gain = max(clear, key=lambda gain: abs(gain.comparison.difference or 0))
        amount = amount_text(gain.comparison, metric, f" at {gain.column}" if gain.column else "")
        yield (
            f"The source {gain.source}, in place of another, "
            f"{_verb(gain.comparison, metric, 'costs')} {gain.cell.cell.label} {amount}."
        )


def _at(family: ResultFamily, sample: Sample) -> str:
    return f" at {column}" if (column := column_name(family, sample)) else ""

"""The sentences at the top of a report. They restate comparisons, and make none of their own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from study.core.statistics.cells import Pair, Purpose, averaged_axes
from study.core.statistics.family import Sample
from study.core.statistics.intervals import LEAST_SEEDS, Comparison, Verdict
from study_analysis import names
from study_analysis.effects import SEED, Effect, main_methods
from study_analysis.families import ResultFamily
from study_analysis.layouts import Tabulator
from study_analysis.pivot import mean_and_spread
from study_analysis.wording import column_name, interval_text, row_name, verdict_counts

_MOST_LEADERS, _MOST_TERMS, _MOST_AXES = 3, 6, 4
_LARGE_SHARE = 0.2


class _Finding(NamedTuple):
    """A sentence, with the comparisons of the main score that decide its place."""

    text: str
    comparisons: Sequence[Comparison] = ()

    def rank(self) -> tuple[bool, float]:
        """Clear differences come first, and the larger before the smaller."""
        ranks = ((not _is_clear(c), -abs(c.difference or 0)) for c in self.comparisons)
        return min(ranks, default=(True, 0))


def findings(tabulator: Tabulator, effects: Sequence[Effect], baseline: str | None) -> list[str]:
    """What was found on one data set, over all its columns.

    The methods' differences come first, the largest first: from the baseline, by term and by axis.
    Then comes what the data's own axes do, and last who leads.
    """
    if not tabulator.scores():
        return []
    family = tabulator.family(tabulator.scores()[0])
    pairs = [pair for pair in family.pairs(baseline) if not pair.first.is_upper_bound]
    averaged = averaged_axes(result.cell for result in tabulator.results)
    by_axis = _axes(effects, family.metric, averaged)[:_MOST_AXES]
    of_methods = [
        *_against_baseline(family, pairs),
        *sorted(_terms(family, pairs), key=_Finding.rank)[:_MOST_TERMS],
        *(finding for is_of_data, finding in by_axis if not is_of_data),
    ]
    sentences = [
        *_missing_baseline(family, baseline),
        *(finding.text for finding in sorted(of_methods, key=_Finding.rank)),
        *(finding.text for is_of_data, finding in by_axis if is_of_data),
        *_leaders(family),
    ]
    return [f"On {tabulator.data_set}: {s}" if tabulator.data_set else s for s in sentences]


def _missing_baseline(family: ResultFamily, baseline: str | None) -> Iterator[str]:
    if (row := family.baseline_row(baseline)) and not any(
        s.values for s in family.cells if s.row == row
    ):
        name = row_name(family, next(sample for sample in family.cells if sample.row == row))
        yield f"The baseline {name} has no result, so nothing is compared with it. See --baseline."


def _against_baseline(family: ResultFamily, pairs: Sequence[Pair]) -> Iterator[_Finding]:
    if compared := [pair for pair in pairs if pair.purpose == Purpose.BASELINE]:
        subject = f"{names.title(family.metric)} against {row_name(family, compared[0].second)}"
        text = f"{subject}: {_summary(family, compared, name_rows=True)}"
        yield _Finding(text, [pair.result for pair in compared])


def _terms(family: ResultFamily, pairs: Sequence[Pair]) -> Iterator[_Finding]:
    by_term = defaultdict(list)
    for pair in pairs:
        if pair.purpose == Purpose.TERM:
            ablated = family.results[pair.second][0].cell
            by_term[ablated.ablation_of, ablated.term].append(pair)
    for (label, term), compared in by_term.items():
        subject = f"{label} with the term {names.shown(term)}"
        text = f"{subject}, against without: {_summary(family, compared)}"
        yield _Finding(text, [pair.result for pair in compared])


def _summary(family: ResultFamily, pairs: Sequence[Pair], name_rows: bool = False) -> str:
    """Counts the verdicts, and quotes the largest clear improvement and decline."""

    def quoted(what: str, pair: Pair) -> str:
        row = f" for {row_name(family, pair.first)}" if name_rows else ""
        return (
            f"{what} is {interval_text(pair.result, family.metric)}{row}{_at(family, pair.first)}."
        )

    def largest(candidates: Sequence[Pair]) -> Pair:
        return max(candidates, key=lambda pair: abs(pair.result.difference or 0))

    sentences = [f"{verdict_counts(pair.result for pair in pairs)}."]
    for verdict, what in ((Verdict.BETTER, "improvement"), (Verdict.WORSE, "decline")):
        if clear := [pair for pair in pairs if pair.result.verdict == verdict]:
            sentences.append(quoted(f"The largest clear {what}", largest(clear)))
    if len(sentences) == 1:
        sentences.append(quoted("The largest difference", largest(pairs)))
    return " ".join(sentences)


def _axes(
    effects: Sequence[Effect], main_metric: str, averaged: Sequence[str]
) -> list[tuple[bool, _Finding]]:
    """For each axis, whether it is the data's, and the scores that it moves most."""
    by_axis, seed_shares = defaultdict(list), {}
    for effect in main_methods(effects):
        method = effect.cell.study.manifest.name, effect.cell.cell.label
        if effect.axes == (SEED,):
            seed_shares[method, effect.metric] = effect.variance_share
        elif effect.levels and effect.axes[0] not in averaged:
            by_axis[method, effect.axes[0]].append(effect)
    ranked = []
    for (method, axis), axis_effects in by_axis.items():
        notable = [
            effect
            for effect in axis_effects
            if not effect.metric.startswith("source_")
            and (_is_clear(effect.comparison) or effect.variance_share >= _LARGE_SHARE)
        ]
        main = [effect for effect in axis_effects if effect.metric == main_metric]
        # The main metric is always quoted, and beside it the two others that move most.
        others = sorted(
            (e for e in notable if e.metric != main_metric),
            key=lambda effect: -effect.variance_share,
        )[:2]
        parts = [_effect_text(e, seed_shares.get((method, e.metric))) for e in [*main, *others]]
        if parts:
            text = f"The axis {names.short(axis)} of {method[1]}. {' '.join(parts)}"
            finding = _Finding(text, [e.comparison for e in main if e.comparison])
            share = max((effect.variance_share for effect in notable), default=0)
            ranked.append(
                ((axis.startswith("data."), not notable, finding.rank(), -share), finding)
            )
    return [(rank[0], finding) for rank, finding in sorted(ranked, key=lambda pair: pair[0])]


def _is_clear(comparison: Comparison | None) -> bool:
    return bool(comparison and comparison.verdict in (Verdict.BETTER, Verdict.WORSE))


def _effect_text(effect: Effect, seed_share: float | None) -> str:
    assert effect.comparison and effect.levels and effect.means
    title, size = names.title(effect.metric), interval_text(effect.comparison, effect.metric)
    at = f" at {effect.at}" if effect.at else ""
    if effect.comparison.verdict == Verdict.EQUIVALENT:
        return f"{title} stays within the margin{at}, {size}."
    low, high = (names.number(mean, effect.metric) for mean in effect.means)
    axis = names.short(effect.axes[0])
    change = f"{low} ({axis} {effect.levels[0]}) to {high} ({axis} {effect.levels[1]}){at}"
    shares = f"It explains {effect.variance_share:.0%} of the variance"
    shares += "." if seed_share is None else f", and seeds {seed_share:.0%}."
    if _is_clear(effect.comparison):
        return f"{title} moves from {change}, {size}. {shares}"
    if not effect.comparison.is_tested:
        return f"Its effect on {title} is not tested. The mean goes from {change}, {size}."
    return f"It has no clear effect on {title}, which goes from {change}, {size}."


def _leaders(family: ResultFamily) -> Iterator[str]:
    """Who leads on average over the targets or else, if there are few, in each column."""
    rivals = ([s for s in column if not s.is_upper_bound] for column in family.columns.values())
    columns = [column for column in rivals if len(column) > 1]
    columns = [column for column in columns if column[0].averaged > 1] or columns
    if len(columns) > _MOST_LEADERS:
        leaders = [row_name(family, family.leader(column)) for column in columns]
        most = max(leaders, key=leaders.count)
        yield f"{most} leads with the best mean in {leaders.count(most)} of {len(columns)} columns."
        return
    for column in columns:
        leader = family.leader(column)
        score = mean_and_spread(list(leader.values.values()), family.metric)
        yield (
            f"{row_name(family, leader)} leads with {score}{_at(family, leader)}. "
            f"{_lead_text(family, leader, column)}"
        )


def _lead_text(family: ResultFamily, leader: Sample, column: Sequence[Sample]) -> str:
    comparisons = [family.compare(sample, leader) for sample in column if sample is not leader]
    if not any(comparison.is_tested for comparison in comparisons):
        return f"Its lead is not tested: that needs {LEAST_SEEDS} seeds, whose results vary."
    text = f"The other rows against it: {verdict_counts(comparisons)}."
    needed = sorted({c.seeds_needed for c in comparisons if c.seeds_needed})
    if not needed:
        return text
    seeds = f"{needed[0]:,}" + (f" to {needed[-1]:,}" if len(needed) > 1 else "")
    return f"{text} About {seeds} seeds would settle what is open."


def _at(family: ResultFamily, sample: Sample) -> str:
    return f" at {column}" if (column := column_name(family, sample)) else ""

"""Says who leads and by how much, and what the words for that mean."""

import math
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from study.core.statistics.family import Sample
from study.core.statistics.intervals import LEAST_SEEDS, Comparison, Verdict
from study_analysis import names
from study_analysis.choices import chosen
from study_analysis.families import ResultFamily
from study_analysis.layouts import Tabulator
from study_analysis.pivot import entry_of, origin_marks
from study_analysis.wording import MOST_SEEDS, column_name, listed, margin_text, row_name

_MOST_COLUMNS = 3
"""With more columns than this, one sentence counts the leads."""
_WORDS = {Verdict.BETTER: "clear", Verdict.EQUIVALENT: "within the margin", Verdict.OPEN: "open"}


class Lead(NamedTuple):
    """Who leads and by how much, and then how sure that is."""

    claim: str
    certainty: str


class _Contest(NamedTuple):
    """The rows of one column. `comparisons` has the leader minus each of the others."""

    leader: Sample
    second: Sample
    comparisons: dict[Sample, Comparison]

    @property
    def margin(self) -> Comparison:
        return self.comparisons[self.second]


def leads(tabulator: Tabulator) -> list[Lead]:
    """Who leads on one data set: on average over the targets, or else in each column.

    Methods compete at their chosen settings. The settings of a lone method compete with each other.
    """
    if not (scores := tabulator.scores()) or not names.direction(scores[0]):
        return []
    family, picks = tabulator.family(scores[0]), set(chosen(tabulator.results, tabulator.rule))
    picked = {sample for sample, cells in family.results.items() if picks.issuperset(cells)}
    # Where a table of the methods stands for the results, it has no rows of `ablate: terms`.
    whole = {sample for sample in picked if not family.results[sample][0].cell.term}
    contests = _contests(family, whole if tabulator.methods() else picked)
    of_settings = not contests
    contests = contests or _contests(family, set(family.results))
    rows = {contest.leader.row for contest in contests}
    if len(contests) > _MOST_COLUMNS or (len(contests) > 1 and len(rows) == 1):
        groups = [contests]
    else:
        groups = [[contest] for contest in contests]
    found = []
    for group in groups:
        lead = _of_one(family, group[0]) if len(group) == 1 else _of_many(family, group)
        remark = _other_choice_text(family, group, picked) if of_settings else ""
        found.append(Lead(lead.claim, f"{lead.certainty} {remark}".strip()))
    return found


def glossary(tabulator: Tabulator) -> str:
    """What the brackets and the verdicts mean. It is empty if the report tests nothing."""
    families = [part.family(part.scores()[0]) for part in tabulator.by_data_set() if part.scores()]
    tested = [f for f in families if any(pair.result.is_tested for pair in f.pairs())]
    margins = dict.fromkeys(map(margin_text, tested))
    if not margins:
        return ""
    return (
        "Brackets after a difference hold its 95% interval: the values that the true difference "
        "may well have, given how the seeds vary. A difference is clear if its interval leaves out "
        f"0. If the interval lies within the margin of {' or '.join(margins)}, the two rows are "
        "equivalent. Any other difference is open: these seeds cannot tell, and more seeds may."
    )


def _contests(family: ResultFamily, rivals: set[Sample]) -> list[_Contest]:
    columns = [
        own
        for column in family.columns.values()
        if len(own := [s for s in column if s in rivals and not s.is_upper_bound]) > 1
    ]
    contests = []
    for column in [column for column in columns if column[0].averaged > 1] or columns:
        leader = family.leader(column)
        others = {s: family.compare(leader, s) for s in column if s is not leader}
        contests.append(_Contest(leader, family.leader(list(others)), others))
    return contests


def _of_one(family: ResultFamily, contest: _Contest) -> Lead:
    score = entry_of(family.results[contest.leader], family.metric, False).text
    gap = _gap(family, contest)
    where = column_name(family, contest.leader)
    is_partial = contest.margin.paired and contest.margin.seeds < len(contest.leader.values)
    shared = ", on the seeds that both have" if is_partial else ""
    claim = (
        f"{f'At {where}, ' if where else ''}{row_name(family, contest.leader)} leads with {score}, "
        f"which is {_amount(family, abs(gap))} {'ahead of' if gap >= 0 else 'behind'} "
        f"{_rival_name(family, contest.second)}{shared}."
    )
    verdict = _verdict(family, contest.margin)
    return Lead(claim, f"Its lead is {verdict}. {_counts([contest])}".strip())


def _of_many(family: ResultFamily, contests: Sequence[_Contest]) -> Lead:
    """The row that leads most often, and the lead of it whose interval reaches lowest."""
    by_name: dict[str, list[_Contest]] = {}
    for contest in contests:
        by_name.setdefault(_name(family, contest.leader), []).append(contest)
    name, *others = sorted(by_name, key=lambda name: -len(by_name[name]))
    led = sorted(by_name[name], key=lambda contest: _gap(family, contest))
    least, most = (_gap(family, contest) for contest in (led[0], led[-1]))
    start = names.number(least, family.metric)
    span = "" if start == names.number(most, family.metric) else f"{start} to "
    claim = f"{name} leads in {len(led)} of {len(contests)} columns"
    claim += f", by {span}{_amount(family, most)}."
    if others:
        counts = [f"{other} leads in {len(by_name[other])}" for other in others[:_MOST_COLUMNS]]
        claim += f" {listed(counts + ['others in the rest'] * (len(others) > _MOST_COLUMNS))}."
    leader, rival, weakest = min(
        ((c.leader, *pair) for c in led for pair in c.comparisons.items()),
        key=lambda each: _ends(family, each[2])[0] if each[2].is_tested else math.inf,
    )
    if not weakest.is_tested:
        return Lead(claim, f"Its lead is {_verdict(family, weakest)}.")
    where = column_name(family, leader)
    least_sure = (
        f"{f'The least sure lead of {name}' if others else 'Its least sure lead'}, over "
        f"{_rival_name(family, rival)}{f' at {where}' if where else ''}, is "
        f"{_verdict(family, weakest)}."
    )
    return Lead(claim, f"{least_sure} {_counts(contests)}")


def _name(family: ResultFamily, sample: Sample) -> str:
    return row_name(family, sample) + origin_marks(family.results[sample])


def _rival_name(family: ResultFamily, rival: Sample) -> str:
    return _name(family, rival) + (" (which has diverged runs)" if rival.diverged else "")


def _gap(family: ResultFamily, contest: _Contest) -> float:
    """How far the leader is ahead. It may be behind a row that has diverged runs."""
    return family.direction * (contest.margin.difference or 0)


def _amount(family: ResultFamily, gap: float) -> str:
    unit = "points of" if names.scale(family.metric) == 100 else "in"
    return f"{names.number(gap, family.metric)} {unit} {names.in_text(family.metric)}"


def _ends(family: ResultFamily, margin: Comparison) -> list[float]:
    """The interval of a lead, which is positive where the leader is better."""
    return sorted(family.direction * end for end in margin.interval or ())


def _verdict(family: ResultFamily, margin: Comparison) -> str:
    """As in `clear (95% interval 7.9 to 22.6)`."""
    if margin.interval is None:
        return f"not tested: that needs {LEAST_SEEDS} seeds, whose results vary"
    if margin.reason:
        return f"none, as they are {margin.reason}"
    ends = _ends(family, margin)
    low, high = (names.number(x, family.metric) if math.isfinite(x) else "no bound" for x in ends)
    return f"{_WORDS.get(margin.verdict, 'open')} (95% interval {low} to {high})"


def _counts(contests: Sequence[_Contest]) -> str:
    """The verdicts on the leaders against all the others, and the seeds that would settle more."""
    made = [comparison for contest in contests for comparison in contest.comparisons.values()]
    if not any(comparison.is_tested for comparison in made):
        return ""
    words = [_WORDS.get(c.verdict, "open") if c.interval else "not tested" for c in made]
    parts = [
        f"{count:,} {'is' if count == 1 else 'are'} {word}"
        for word in (*_WORDS.values(), "not tested")
        if (count := words.count(word))
    ]
    text = f"Of {len(made):,} leads over the other rows, {listed(parts)}."
    if len(parts) == 1:
        every = "Both" if len(made) == 2 else f"All {len(made):,}"
        text = f"{every} leads over the other rows are {words[0]}." if made[1:] else ""
    needed = (c.seeds_needed for c in made if c.is_tested)
    if within := [count for count in needed if count and count <= MOST_SEEDS]:
        seeds = median_high(within)
        settled = f"{sum(count <= seeds for count in within)} more" if len(made) > 1 else "it"
        text += f" About {seeds} seeds would settle {settled}."
    return text.strip()


def _other_choice_text(
    family: ResultFamily, contests: Sequence[_Contest], picked: set[Sample]
) -> str:
    """The best of a method's settings is known only from the reported score."""
    preferred = dict.fromkeys(
        row_name(family, sample)
        for contest in contests
        for sample in contest.comparisons
        if sample in picked
    )
    return f"The selection rule prefers {listed(list(preferred))}." if preferred else ""

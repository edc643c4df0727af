"""The tables that a study's axes imply, and any other that a user asks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from study.core.errors import InputError, suggest
from study.core.records import Published, plain
from study.core.scores import SCORES
from study.core.selection import LAST, RULES, SEED_AGREEMENT, objective
from study_analysis import names
from study_analysis.frames import axes_of
from study_analysis.selection import CellResult
from study_analysis.tables import Entry, Layout, Row, Table, grouped, make_table, protocol_of


@dataclass(frozen=True)
class Tabulator:
    """The results of one or more studies under one rule."""

    results: Sequence[CellResult]
    rule: str

    def metrics(self) -> list[str]:
        return names.ordered(
            name for each in self.results for m in each.by_seed.values() for name in m
        )

    def scores(self) -> list[str]:
        return [name for name in self.metrics() if name in SCORES]

    def headline(self) -> list[str]:
        """Target accuracy where there is any, and else the papers' scores."""
        scores = self.scores()
        papers = [name for name in scores if name in ("mcc", "mcc_within", "r2")]
        return ["target_accuracy"] if "target_accuracy" in scores else papers or scores

    def across(self) -> tuple[str, ...]:
        """The axis whose values are the columns: the target, or else the data's last."""
        axes = [axis for axis in axes_of(self.results) if axis.startswith("data.")]
        return (names.TARGET,) if names.TARGET in axes else tuple(axes[-1:])

    def main(self, metrics: Sequence[str], published: Sequence[Published] = ()) -> list[Table]:
        """Every cell. Data axes beside the columns' split the tables."""
        across, axes = self.across(), axes_of(self.results)
        rows = (*self._studies(), "label", *(axis for axis in axes if axis.startswith("method.")))
        splitting = [axis for axis in axes if axis not in (*rows, *across)]
        if not across:
            layout = Layout(tuple(metrics), rows, title="Results")
            return [self._table(self.results, layout, published)] if metrics else []
        tables = []
        for metric in metrics:
            for place, part in grouped(self.results, splitting).items():
                where = (
                    f"{names.short(a)} {v}" for a, v in zip(splitting, place, strict=True) if v
                )
                layout = Layout((metric,), rows, across, ", ".join([names.title(metric), *where]))
                if any(each.values(metric) for each in part):
                    tables.append(self._table(part, layout, () if splitting else published))
        return tables

    def ablations(self) -> Iterator[Table]:
        """One axis at a time, and each pair of a method's axes, averaged over the rest."""
        across, metrics = self.across(), tuple(self.headline()[:1])
        for (*_, label), part in grouped(self.results, [*self._studies(), "label"]).items():
            axes = [axis for axis in axes_of(part) if axis not in across]
            for axis in axes if len(axes) > 1 and metrics else ():
                title = f"{names.title(*metrics)} of {label}, by {names.short(axis)}"
                yield self._table(part, Layout(metrics, (axis,), across, title))
            for first, second in combinations(axes if metrics else (), 2):
                pair = f"{names.short(first)} and {names.short(second)}"
                title = f"{names.title(*metrics)} of {label}, by {pair}"
                yield self._table(part, Layout(metrics, (first,), (second,), title, one_best=True))

    def custom(
        self,
        rows: Sequence[str],
        columns: Sequence[str],
        metric: str | None,
        where: Mapping[str, object],
    ) -> Table:
        axes, results = ["label", "study", *axes_of(self.results)], list(self.results)
        for given, value in where.items():
            axis = names.find_axis("--where", given, axes)
            present = dict.fromkeys(
                plain(each.place[axis]) for each in results if axis in each.place
            )
            wanted = {each for each in present if _same(each, plain(value))}
            if not wanted:
                raise InputError(
                    f"--where {given}={value} matches no cell. {suggest(value, present)}"
                )
            # A baseline that lacks the axis stays, to be compared with.
            results = [e for e in results if axis not in e.place or plain(e.place[axis]) in wanted]
        if metric is not None and metric not in self.metrics():
            raise InputError(
                f"--metric {metric} was not recorded. {suggest(metric, self.metrics())}"
            )
        if not (metrics := (metric,) if metric else tuple(self.headline()[:1])):
            raise InputError("No run has finished, so there is nothing to put in a table.")
        down = tuple(names.find_axis("--rows", each, axes) for each in rows)
        across = tuple(names.find_axis("--columns", each, axes) for each in columns)
        if twice := set(down) & set(across):
            raise InputError(f"--rows and --columns both name {min(twice)}. Keep it in one.")
        across = across or tuple(axis for axis in self.across() if axis not in down)
        down = down or tuple(
            a for a in axes_of(results) if a.startswith("method.") and a not in across
        )
        # Different methods and studies are never averaged together.
        apart = tuple(axis for axis in (*self._studies(), "label") if axis not in (*down, *across))
        return self._table(results, Layout(metrics, apart + down, across))

    def chosen(self) -> list[Table]:
        """The values that each search chose."""
        tuned = [each for each in self.results if each.tuned]
        axes = [*self._studies(), "label", *axes_of(tuned)]
        keys = list(dict.fromkeys(key for each in tuned for key in each.tuned))
        rows = [
            Row(place, [Entry(plain(each.tuned.get(key, ""))) for key in keys])
            for place, (each, *_) in grouped(tuned, axes).items()
        ]
        header = [names.short(name) for name in (*axes, *keys)]
        if not rows:
            return []
        protocol = protocol_of(tuned)
        caption = f"{self._selection(tuned)} {protocol}".strip()
        return [Table((), "Chosen settings", caption, header, rows, protocol)]

    def _table(
        self, part: Sequence[CellResult], layout: Layout, published: Sequence[Published] = ()
    ) -> Table:
        return make_table(part, layout, self._selection(part), published)

    def _studies(self) -> list[str]:
        return ["study"] * (len({each.study.manifest.name for each in self.results}) > 1)

    def _selection(self, part: Sequence[CellResult]) -> str:
        rule = RULES[self.rule]
        runs = [metrics for each in part for metrics in each.by_seed.values()]
        applies = {rule.metric(metrics) is not None for metrics in runs}
        if True not in applies and not rule.reads_truth:
            rule = RULES[LAST]
        text = f"Each run reports {rule.description}"
        if rule is not RULES[LAST] and False in applies:
            lacking = "seeds on the same rows" if self.rule == SEED_AGREEMENT else "that score"
            text += f" or, without {lacking}, its last"
        if tuned := next((each for each in part if each.tuned and each.by_seed), None):
            manifest, metrics = tuned.study.manifest, next(iter(tuned.by_seed.values()))
            assert manifest.search
            score = objective(self.rule, metrics).metric(metrics)
            trials = manifest.search.trials
            text += f". Tuned cells report the best of up to {trials} trials by mean {score}"
            is_fresh = set(tuned.by_seed) <= set(manifest.final_seeds)
            text += ", trained again on fresh seeds" if is_fresh else ", on the seeds that chose it"
        if rule.reads_truth:
            return f"ORACLE, chosen with target labels or true latents. {text}."
        return f"{text}. No target label or true latent chose anything."


def _same(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return first.casefold() == second.casefold()

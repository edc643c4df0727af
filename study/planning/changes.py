"""Says why a cell that had results must train again, if the study file itself does not show it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from study.core.outdated import StoredResult, StoredResults
from study.core.records import Cell, Manifest, cell_name, plain, run_id
from study.core.revisions import corrections_since
from study.core.user_code.code import Code
from study.core.user_code.loader import LoadedCode
from study.core.user_code.own_files import read_file
from study.core.user_code.versions import SHOWN_DIGITS
from study.core.words import listed
from study.planning.configurations import SCALE, Configuration
from study.planning.plan import Plan

_DATA_CORRECTIONS = {
    "ties": "Equal rows now stay on one side of every split.",
    "fitted": "Missing values and categories now come from the sources alone.",
    "pixel_range": "Images of more than 8 bits now use the range of the data set.",
    "noise_domains": "The noise no longer depends on the domains in use.",
}


def changes(plan: Plan, earlier: Manifest | None, stored: StoredResults) -> list[str]:
    """Returns a sentence for each reason, with the labels that it concerns."""
    if not earlier:
        return []
    manifest = plan.manifest.continuing(earlier)
    before = {cell_name(cell.label, cell.axes): cell for cell in earlier.cells}
    new_data = [
        f"What is read from {path} has changed since the last run."
        for path, content in manifest.inputs.items()
        if earlier.inputs.get(path, content) != content
    ]
    labels: dict[str, list[str]] = defaultdict(list)
    explained: set[str] = set()
    for cell, planned in zip(manifest.cells, plan.cells, strict=True):
        old, configuration = before.get(cell_name(cell.label, cell.axes)), planned.configuration
        if not old or cell.label in explained or not isinstance(configuration, Configuration):
            continue
        is_same = (old.config_id, old.search_id) == (cell.config_id, cell.search_id)
        if is_same or _result(manifest, cell, stored):
            continue
        if result := _result(earlier, old, stored):
            explained.add(cell.label)
            reasons = [*new_data, *_reasons(configuration, planned.data.values, result)]
            if (
                not reasons
                and old.data_id != cell.data_id
                and _has_same_settings(configuration, result)
            ):
                reasons.append("The names of the data's columns or categories are not the same.")
            for reason in reasons:
                labels[reason].append(cell.label)
    return [
        f"{reason} So {listed(names)} {'train' if names[1:] else 'trains'} again. The earlier runs "
        "stay in MLflow."
        for reason, names in labels.items()
    ]


def _result(manifest: Manifest, cell: Cell, stored: StoredResults) -> StoredResult | None:
    trials = manifest.trials(cell)
    runs = (run_id(trial.config_id, seed) for trial in trials for seed in manifest.seeds)
    return next((stored[run] for run in runs if run in stored), None)


def _reasons(
    configuration: Configuration, data_keys: Collection[str], result: StoredResult
) -> Iterator[str]:
    yield from corrections_since(
        dict.fromkeys(configuration.component.built_on, 1) | dict(result.revisions)
    )
    data, method, config = configuration.data.component, configuration.component, result.config
    content = configuration.data.identity[1]
    if "duplicates" not in config["data"]:  # The run is older than these corrections.
        yield from (text for key, text in _DATA_CORRECTIONS.items() if key in content)
    if configuration.data.draw and "drawn" not in config:
        yield "Each seed now draws its sources. List their names for the earlier choice."
    own = configuration.data.values.keys() - ({SCALE} - {*data_keys, *configuration.given})
    blocks = {"data": (data, own), "method": (method, configuration.given)}
    for block, (component, given) in blocks.items():
        now, then = component.described(), config[block]
        for name in now:
            is_default = name not in given and ("epochs" not in given or name != "steps")
            if (
                is_default
                and now["kind"] == then["kind"]
                and then.get(name, now[name]) != now[name]
            ):
                values = f"{plain(now[name])}, and the runs had {plain(then[name])}"
                yield f"The default of {name} is {values}."
    code = {"method": method.code, "data": data.code, "backbone": data.backbone} | method.networks
    for role, loaded in code.items():
        if loaded and not result.code:
            yield f"The runs of {loaded.code.title} are from a release that did not store code."
        elif loaded and role in result.code and not loaded.is_stored:
            yield from _code_changes(loaded, result.code[role])


def _code_changes(loaded: LoadedCode, then: Code) -> Iterator[str]:
    now = loaded.code
    if now.title == then.title and now.version != then.version:
        on_disk = {key: read_file(loaded.files.place(key), 0)[0] for key in then.digests}
        changed = [key for key in on_disk if on_disk[key] != then.digests[key]]
        files = listed(changed or sorted(now.digests.keys() - on_disk.keys())) or now.title
        yield f"{files} changed since {then.title}@{then.version[:SHOWN_DIGITS]}."


def _has_same_settings(configuration: Configuration, result: StoredResult) -> bool:
    now: Mapping[str, Any] = configuration.data.component.described()
    has_columns = any(domain.columns for domain in configuration.data.files.values())
    return has_columns and all(now.get(k) == v for k, v in result.config["data"].items())

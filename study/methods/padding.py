"""Says which runs can train in one stack, although their n_s or their data's sizes differ.

Such a stack is *padded*: its model has the largest n_s and the most domains. Only built-in methods
with built-in networks are padded, since a user's code could take those sizes for a run's own.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from study.core.data import DataShape
from study.core.settings import Settings
from study.methods.adaptation.aligner import aligns_sources
from study.methods.base import Method, is_built_in
from study.methods.generative.imsda import ImsdaSettings
from study.methods.parts.networks import NetworkSettings
from study.methods.registry import METHODS

ANY_SOURCES = (
    *("imsda", "erm", "erm_ica", "erm_pca", "beta_vae", "dann", "dann_bsp", "dan", "coral"),
    *("cdan", "mdd", "mcc", "mcd", "cmss", "shot"),
)
"""The kinds whose runs may differ in the target and in the number of sources."""
EQUALLY_MANY_SOURCES = (
    *("m3sda", "mdan", "dctn", "mian", "ltc_msda", "t_svdnet", "wbn", "sig", "ivae", "irm"),
    "group_dro",
)
"""These have a network or a loss term for each source, so only the domains' rows may differ."""
_KINDS = {METHODS[kind]: kind for kind in ANY_SOURCES + EQUALLY_MANY_SOURCES}


def part_key(settings: Settings, shape: DataShape) -> Hashable:
    """Return a key that is equal for runs whose tensors have the same shapes."""
    return settings.shared(), shape


def padded_key(
    method: type[Method], settings: Settings, shape: DataShape, pads_weights: bool = True
) -> Hashable:
    """Return a key that is equal for the runs of `method` that can share a padded stack.

    Without `pads_weights`, only their data may differ. Each then computes exactly as it does alone.
    """
    is_listed = method in _KINDS and is_built_in(method, settings)
    if shape.finetune or not (is_listed and method.stackable(settings)):
        return part_key(settings, shape)
    assert isinstance(settings, NetworkSettings)
    any_count = _KINDS[method] in ANY_SOURCES
    any_count &= not aligns_sources(settings)
    if not pads_weights:
        any_count &= settings.batch_norm != "per_domain" and not isinstance(settings, ImsdaSettings)
    elif isinstance(settings, ImsdaSettings):
        any_count &= settings.flow != "sigmoidal"  # It is computed domain by domain.
        settings = settings.model_copy(update={"n_c": settings.n_c + settings.n_s, "n_s": 0})
    sizeless = replace(shape, train=(), validation=(), test=(), revealed=0)
    return settings.shared(), sizeless, shape.hides_target, None if any_count else shape.domains


def widest(runs: Sequence[Settings]) -> Settings:
    """Return the settings of the run whose model has room for those of all the others."""
    return max(runs, key=lambda run: run.n_s if type(run) is ImsdaSettings else 0)

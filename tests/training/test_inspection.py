"""What a run records about its latents without the truth: probes, floors and the inspection."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from engine_support import job, loop_of, scores, train
from study.core.data import Dataset, Rows
from study.core.samples import Sample
from study.core.scores import PROBES
from study.datasets.synthetic.multitask import Multitask
from study.datasets.synthetic.shapes import Shapes
from study.methods.generative.imsda import Imsda
from study.nn.domains import Domains
from study.training.evaluation.inspection import _anchors

SMALL = {"steps": 3, "width": 8, "checkpoints": 1}


def separate():
    """The first feature gives the class, the second is noise, and the third gives the domain."""
    random = np.random.default_rng(0)

    def rows(sizes, labelled):
        domain, y = np.repeat(np.arange(3), sizes), random.integers(2, size=sum(sizes))
        x = random.normal(size=(len(y), 3)) + 12 * np.stack([y, 0 * y, domain], 1)
        return Rows(x.astype(np.float32), sizes, y[:labelled])

    splits = rows((300, 300, 300), 600), rows((200, 200, 0), 400), rows((0, 0, 50), 50)
    columns = dict.fromkeys(("cause", "noise", "site"))
    return Dataset("features", "classes", 2, True, *splits, domains=list("abc"), columns=columns)


class Identity(Imsda):
    def encode(self, x, domains):
        return x


def test_a_perfect_split_has_perfect_probes_and_the_inspection_names_it():
    (outcome,) = train(Identity, [job(Identity, separate(), n_c=2, n_s=1, **SMALL)])
    own = outcome.selected["last"]
    assert [own[name] for name in PROBES] == pytest.approx([1 / 3, 1, 1, 1 / 2], abs=0.06)
    assert [own[f"{name}_chance"] for name in PROBES] == pytest.approx([1 / 3, 1 / 3, 0.5, 0.5])
    assert own["domain_from_style_pca"] == own["label_from_content_pca"] == 1
    found = Sample.unpack(outcome.sample.packed()).inspection
    assert found.information == pytest.approx([0, 0, np.log(1 + 144 * 2 / 3) / 2], abs=0.06)
    assert (found.n_s, list(found.shown), list(found.features)) == (
        1,
        [2, 0, 1],
        [*separate().columns],
    )
    assert found.moves == pytest.approx(np.eye(3)[[2, 0, 1]], abs=0.08)


def test_the_untrained_floors_are_the_scores_of_a_run_that_does_not_move():
    settings = SMALL | {
        "n_c": 1,
        "n_s": 1,
        "batch_norm": "none",
        "restarts": 2,
        "restart_by": "elbo",
    }
    still = scores("imsda", separate(), **settings, lr=1e-12)
    assert [still[f"{name}_untrained"] for name in PROBES] == [still[name] for name in PROBES]
    assert still["agreement_untrained"] == pytest.approx(still["agreement"], abs=0.2)
    moved = scores("imsda", separate(), **settings | {"steps": 100}, alpha_2=0.01)
    assert moved["agreement_untrained"] == still["agreement_untrained"] != moved["agreement"]
    assert moved["agreement_pca"] > 0.9


def test_no_test_row_or_target_label_reaches_the_probes():
    data = separate()
    other = replace(data, test=Rows(data.test.x + 5, data.test.sizes, 1 - data.test.y))
    first, second = (scores("imsda", own, **SMALL) for own in (data, other))
    names = [name for name in first if "_from_" in name]
    assert len(names) == 16
    assert [first[name] for name in names] == [second[name] for name in names]


def test_a_method_without_a_split_has_no_probes():
    (outcome,) = train("erm", [job("erm", separate(), **SMALL)])
    assert not PROBES.keys() & outcome.selected["last"].keys()
    assert outcome.sample.inspection is None


def test_a_linear_decoder_moves_features_by_its_weights():
    data = separate()
    (outcome,) = train("imsda_exact", [job("imsda_exact", data, steps=600, depth=0, n_s=1, lr=0.1)])
    found = outcome.sample.inspection
    assert found.explained == pytest.approx(1)
    assert np.abs(found.moves[0]) == pytest.approx([0, 0, 1], abs=0.1)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(("imsda", {"flow": flow}) for flow in ("affine", "rational_quadratic", "sigmoidal")),
        ("ivae", {}),
        ("imsda_exact", {}),
        ("imsda_natural", {"depth": 3}),
        ("imsda_natural", {"depth": 3, "n_s": 2}),
    ],
)
def test_restyling_keeps_the_standard_latents_and_invertible_models_decode_exactly(kind, settings):
    data = separate()
    model = loop_of(kind, [job(kind, data, **settings)])[0].step.model.eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn(parameter.shape, generator=torch.manual_seed(0))
    x = torch.tensor(data.train.x[None, :5]).double() / 10
    origin, to = (Domains(sizes, x.device, x.dtype) for sizes in ([5, 0, 0], [0, 0, 5]))
    z = model.encode(x, origin)
    moved = model.restyled(z, origin, to)
    torch.testing.assert_close(
        model.standardise(moved, to)[0], model.standardise(z, origin)[0], atol=1e-5, rtol=0
    )
    assert (moved - z)[..., -1].abs().min() > 1e-4
    if kind != "ivae":
        torch.testing.assert_close(moved[..., 0], z[..., 0], atol=1e-6, rtol=0)
    if kind.startswith("imsda_"):
        torch.testing.assert_close(model.decoded(z, origin), x, atol=1e-5, rtol=0)


def test_anchors_do_not_depend_on_the_split():
    data = Multitask(latents=4, tasks=4, samples=400).build({}, 0)
    whole = np.concatenate([data.test.x, data.validation.x, data.train.x])[::-1]
    ends = np.cumsum([len(data.train.x), len(data.validation.x)])
    parts = zip(("train", "validation", "test"), np.split(whole, ends), strict=True)
    other = replace(data, **{name: replace(getattr(data, name), x=x) for name, x in parts})
    np.testing.assert_array_equal(_anchors(data, 1).x, _anchors(other, 1).x)


def test_task_weights_are_those_of_the_head():
    data = Multitask(latents=4, tasks=4, samples=400).build({}, 0)
    (outcome,) = train("erm_ica", [job("erm_ica", data, steps=20, checkpoints=1)])
    # The components are white, so a task's weights in standard deviations have length 1.
    lengths = np.linalg.norm(outcome.sample.inspection.task_weights, axis=0)
    assert lengths == pytest.approx(np.ones(4), abs=0.1)


def test_pixels_are_drawn():
    data = Shapes(samples=100, domains=3, test_rows=0).build({}, 0)
    (outcome,) = train("imsda", [job("imsda", data, n_c=4, n_s=2, **SMALL)])
    found = Sample.unpack(outcome.sample.packed()).inspection
    assert (found.walks.shape, found.restyled.shape) == ((6, 5, 10, 10, 3), (3, 4, 10, 10, 3))
    assert np.corrcoef(found.restyled[1, 0].ravel(), data.train.x[100])[0, 1] > 0.999

"""Tests what a method can use: batch views, phases, groups, state and its own derivatives."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from engine_support import job, last_weights, loop_of, train
from image_support import BACKBONE, make_images, make_weights
from method_cases import LABELLED, NARROW
from study import api
from study.core.events import Snapshot
from study.datasets.images.kind import Images
from study.plugins import Group, Phase, builtin, mlp
from study.training.engine import Limits, train_stack

DATA = LABELLED.build({}, 0)
PLAIN = NARROW | {"depth": 1, "schedule": "constant", "optimizer": "sgd", "weight_decay": 0.1}
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def first_batch(kind, data=DATA, **overrides):
    loop, _ = loop_of(kind, [job(kind, data, seed, **PLAIN | overrides) for seed in (0, 1)])
    loop.step.model.stack.noise.start_step(loop.step.counter)
    return loop.step.sampler.draw(loop.step.counter, 0)


def test_views_hold_their_domains_rows_and_ids_name_them():
    batch = first_batch("dan", batch_size=5)
    x, y = torch.from_numpy(DATA.train.x).double(), torch.from_numpy(DATA.train.y)
    views = {
        (0, 1): batch.sources,
        (0,): batch.source(0),
        (1,): batch.source(1),
        (2,): batch.target,
    }
    assert [view.domains.sizes for view in views.values()] == [
        [3, 2, 0],
        [3, 0, 0],
        [0, 2, 0],
        [0, 0, 5],
    ]
    for domains, view in views.items():
        assert torch.equal(view.x, x[view.ids])
        assert torch.equal(view.x, view.of(batch.x))
        assert (
            set(DATA.train.domain[view.ids].flat) == set(view.domains.index.tolist()) == {*domains}
        )
        assert view.y is None if domains == (2,) else torch.equal(view.y, y[view.ids])
    with pytest.raises(IndexError, match="There are 2 sources"):
        batch.source(2)
    with pytest.raises(ValueError, match="uses_target"):
        first_batch("erm").target  # noqa: B018


def test_a_second_view_of_features_has_new_noise_of_the_stated_size():
    batch = first_batch("dan", batch_size=2000)
    first, second = (batch.augmented(0.3) - batch.x for _ in range(2))
    torch.testing.assert_close(first.std(1), 0.3 * batch.x.std(1), rtol=0.05, atol=0)
    assert torch.stack([first.flatten(), second.flatten()]).corrcoef()[0, 1].abs() < 0.02


class Game(builtin("dan")):
    """A critic takes two Adam steps, and then it and the rest take one step together."""

    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.critic = mlp([settings.latents, 5, 1], settings, stack)

    def parameter_groups(self):
        return {"critic": Group([self.critic], "adamw", 0.01, 0, betas=(0.5, 0.9))}

    def update_phases(self):
        first = Phase(self.critic_loss, ["critic"], repeats=2)
        return {"critic": first, "both": Phase(self.loss, ["main", "critic"])}

    def gap(self, batch):
        scores = self.critic(self.encoder(batch.x, batch.domains), batch.domains).tanh()
        return batch.sources.of(scores).mean((1, 2)) - batch.target.of(scores).mean((1, 2))

    def critic_loss(self, batch):
        return {"loss": -self.gap(batch)}

    def loss(self, batch):
        return {"loss": super().loss(batch)["loss"] + self.gap(batch).square()}


def critics_adam(model):
    return torch.optim.Adam(model.critic.parameters(), 0.01, (0.5, 0.9))


def by_hand(critic_joins):
    """Game in a plain PyTorch loop, on the same batches."""
    loop, _ = loop_of(Game, [job(Game, DATA, **PLAIN)])
    model, sampler = loop.step.model, loop.step.sampler
    rest = [*model.encoder.parameters(), *model.classifier.parameters()]
    sgd = torch.optim.SGD(rest, model.settings.lr, 0.9, weight_decay=0.1, nesterov=True)
    adam = critics_adam(model)
    for step in torch.arange(12):
        model.stack.noise.start_step(step)
        batch = sampler.draw(step, int(step))
        last = (model.loss, [sgd, adam][: 1 + critic_joins])
        for loss, optimizers in [(model.critic_loss, [adam])] * 2 + [last]:
            model.zero_grad()
            loss(batch)["loss"].backward()
            for optimizer in optimizers:
                optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("backend", ["eager", "kernels", "graph"])
def test_phases_take_the_steps_of_a_plain_loop(backend):
    jobs = [job(Game, DATA, seed, **PLAIN) for seed in (1, 0)]
    outcome = train(Game, jobs, dtype=torch.float64, backend=backend)[1]
    torch.testing.assert_close(last_weights(outcome), dict(by_hand(critic_joins=True)))
    assert outcome.selected["last"]["critic_loss"] < 0 < outcome.selected["last"]["loss"]


class OwnAdam(Game):
    """The critic's optimiser is the method's own, and is stepped inside the loss."""

    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.adam = critics_adam(self)

    def parameter_groups(self):
        return {}

    def update_phases(self):
        return {"main": Phase(self.loss)}

    def loss(self, batch):
        for _ in range(2):
            self.adam.zero_grad()
            self.critic_loss(batch)["loss"].sum().backward()
            self.adam.step()
        return super().loss(batch)


def resumed(kind, jobs):
    events = train_stack(kind, jobs, dtype=torch.float64, limits=Limits(step=1))
    snapshots = [event.content for event in events if isinstance(event, Snapshot)]
    return train(kind, [replace(jobs[-1], snapshot=snapshots[-1])], dtype=torch.float64)[0]


@pytest.mark.parametrize("kind", [Game, OwnAdam])
def test_a_critic_is_stepped_by_its_own_optimiser_alone_and_resumes(kind):
    outcome = resumed(kind, [job(kind, DATA, seed, **PLAIN) for seed in (1, 0)])
    torch.testing.assert_close(last_weights(outcome), dict(by_hand(critic_joins=kind is Game)))


def test_an_optimiser_that_the_engine_cannot_see_is_refused():
    class Hidden(OwnAdam):
        def __init__(self, settings, stack):
            super().__init__(settings, stack)
            self.hidden = [vars(self).pop("adam")]

        adam = property(lambda self: self.hidden[0], lambda self, v: vars(self).update(adam=v))

    with pytest.raises(ValueError, match="own Adam steps parameters that the engine steps too"):
        train(Hidden, [job(Hidden, DATA, **PLAIN)])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (
            "update_phases",
            lambda model: {"a": Phase(model.loss, ["critik"])},
            "Did you mean critic?",
        ),
        (
            "update_phases",
            lambda model: {"a": Phase(model.loss)},
            "No phase updates the group critic",
        ),
        (
            "parameter_groups",
            lambda model: {"a": Group([model]), "critic": Group([model.critic])},
            "in the groups a and critic",
        ),
        ("parameter_groups", lambda model: {"critic": Group([model.critic], "rmsprop")}, "adamw"),
        ("loss", lambda model, batch: model.gap(batch), "returns a dict"),
        (
            "loss",
            lambda model, batch: {"loss": model.gap(batch).mean()},
            r"of shape \(2,\), and is \(\)",
        ),
    ],
)
def test_a_mistaken_declaration_is_named(name, value, message):
    mistaken = type("Mistaken", (Game,), {name: value})
    with pytest.raises(ValueError, match=message):
        train(mistaken, [job(mistaken, DATA, seed, **PLAIN) for seed in (0, 1)])


class Remembering(builtin("dan")):
    """It keeps a teacher that it never froze, and each row's last features in a memory bank."""

    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.teacher = deepcopy(self.encoder)
        self.register_buffer(
            "bank", torch.zeros(stack.size, sum(stack.shape.train), settings.latents)
        )

    def end_of_step(self, batch):
        ids = batch.ids[..., None].expand(-1, -1, self.settings.latents)
        self.bank.scatter_(1, ids, self.teacher(batch.x, batch.domains))


@pytest.mark.parametrize("backend", ["kernels", "graph"])
def test_state_is_kept_and_a_parameter_that_no_loss_reaches_stays_as_it_is(backend):
    loop, runner = loop_of(Remembering, [job(Remembering, DATA, **PLAIN)], backend)
    model = loop.step.model
    before = deepcopy(model.teacher.state_dict())
    loop.train(12)
    torch.testing.assert_close(model.teacher.state_dict(), before, rtol=0, atol=0)
    seen = model.bank[0].any(1)
    assert 200 < seen.sum() < 12 * 32
    expected = model.teacher(torch.from_numpy(DATA.train.x).double()[None], None)
    torch.testing.assert_close(model.bank[0, seen], expected[0, seen])
    assert runner.notices == []


def test_a_subclass_with_a_gradient_penalty_trains_as_in_eager():
    class Penalised(builtin("dan")):
        def loss(self, batch):
            x = batch.x.clone().requires_grad_()
            z = self.encoder(x, batch.domains)
            (slope,) = torch.autograd.grad(z.square().sum(), x, create_graph=True)
            penalty = slope.square().mean((1, 2))
            return {"penalty": penalty, "loss": super().loss(batch)["loss"] + penalty}

    jobs = [job(Penalised, DATA, **PLAIN | {"clip": 1})]
    (fused,), (eager,) = (
        train(Penalised, jobs, dtype=torch.float64, backend=backend)
        for backend in ("kernels", "eager")
    )
    torch.testing.assert_close(last_weights(fused), last_weights(eager))
    assert fused.curve[1]["penalty"] < fused.curve[0]["penalty"]


def test_an_unknown_built_in_is_named():
    with pytest.raises(ValueError, match="Did you mean imsda"):
        builtin("iMSDA ")


@pytest.mark.slow
def test_the_docs_critic_and_teacher_pass_every_check():
    small = ["data={kind: domain_shift, domains: 3, samples: 200, classes: 3}"]
    small += [f"methods.{label}.depth=1" for label in ("Wasserstein", "Taught DAN")]
    checks = list(api.check(EXAMPLES / "critic.yaml", small))
    assert len(checks) == 16
    assert [(c.label, c.name, c.problem, c.skipped) for c in checks if c.problem or c.skipped] == []


@pytest.mark.slow
def test_check_finds_a_loss_that_differs_when_it_is_replayed(tmp_path):
    (tmp_path / "late.py").write_text(
        "from study.plugins import builtin\n"
        "class Late(builtin('dan')):\n"
        "    def prepare(self, run, rows):\n        self.steps = iter(range(99))\n"
        "    def loss(self, batch):\n"
        "        return {'loss': super().loss(batch)['loss'] * (1 + (next(self.steps) > 4))}\n"
    )
    data = "{kind: domain_shift, domains: 3, samples: 200, classes: 3}"
    methods = "{M: {kind: late.py:Late, depth: 1}}"
    (tmp_path / "s.yaml").write_text(f"data: {data}\nmethods: {methods}")
    failed = {check.name for check in api.check(tmp_path / "s.yaml") if check.problem}
    assert "a recorded step equals eager PyTorch" in failed


@pytest.mark.slow
def test_phases_and_a_second_view_go_through_a_fine_tuned_backbone(tmp_path):
    class Viewing(Game):
        def loss(self, batch):
            apart = (batch.augmented() - batch.x).square().mean((1, 2))
            return {"apart": apart, "loss": super().loss(batch)["loss"] + apart}

    weights = make_weights(tmp_path / "w.safetensors")
    images = {"path": make_images(tmp_path / "i"), "backbone": BACKBONE, "weights": weights}
    kind = Images(**images, target="noisy", size=32, finetune=True, mixed_precision=False)
    data = kind.build(kind.gather(kind.read(), use_gpu=False), 0)
    jobs = [job(Viewing, data, steps=6, batch_size=4, checkpoints=1, width=8)]
    (eager,), (replayed,) = (
        train(Viewing, jobs, backend=backend) for backend in ("eager", "graph")
    )
    assert eager.selected["last"]["apart"] > 0
    torch.testing.assert_close(last_weights(replayed), last_weights(eager))


def test_a_part_in_evaluation_mode_stays_so_through_a_checkpoint():
    modes = []

    class Frozen(Remembering):
        def prepare(self, run, rows):
            self.teacher.eval()

        def end_of_step(self, batch):
            modes.append((self.encoder.training, self.teacher.training))

    train(Frozen, [job(Frozen, DATA, **PLAIN)])
    assert modes == [(True, False)] * 12


def test_an_own_scheduler_resumes():
    class Scheduled(OwnAdam):
        def __init__(self, settings, stack):
            super().__init__(settings, stack)
            self.scheduler = torch.optim.lr_scheduler.StepLR(self.adam, 4)

        def end_of_step(self, batch):
            self.scheduler.step()

    jobs = [job(Scheduled, DATA, **PLAIN)]
    (whole,) = train(Scheduled, jobs, dtype=torch.float64)
    torch.testing.assert_close(last_weights(resumed(Scheduled, jobs)), last_weights(whole))

"""A user's ordinary modules, as a method's networks or inside a method of their own."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from engine_support import last_weights, train
from record_support import planned, run_file
from study import api
from study.core.events import Notice, Snapshot
from study.methods.parts.networks import NetworkSettings
from study.methods.registry import METHODS
from study.training.engine import Job, Limits, train_stack

NETS = """
import copy, os, random
import torch
from torch import nn
from torch.nn import functional as F
from study.plugins import Method, TrainingSettings, builtin

class NormAct(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).relu()

def fused(shape, outputs):
    return nn.Sequential(nn.LazyLinear(4), NormAct(4), nn.Linear(4, outputs))

class Conv(nn.Module):
    def __init__(self, shape, outputs, channels=3, dropout=0.2):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(1, channels, 1, bias=False), nn.BatchNorm1d(channels), nn.Tanh(),
            nn.Dropout(dropout), nn.Flatten(), nn.LazyLinear(outputs),
        )

    def forward(self, x):
        return self.body(x.flatten(1)[:, None])

def dense(shape, outputs, channels=5):
    return nn.Sequential(nn.Linear(*shape, channels), nn.ReLU(), nn.Linear(channels, outputs))

class Shaped(nn.Conv1d):
    def __init__(self, shape, outputs):
        super().__init__(shape[0], outputs, shape[1])

def habit(body):
    class Habitual(nn.Linear):
        def __init__(self, shape, outputs):
            super().__init__(*shape, outputs)
            self.gru, self.order = nn.GRU(outputs, outputs), random.random()

        def forward(self, x):
            return body(self, super().forward(x))
    return Habitual

branching = habit(lambda self, y: y if y.mean() > 0 else -y)
recurrent = habit(lambda self, y: self.gru(y)[0])
python_noise = habit(lambda self, y: y + random.random())
shuffling = habit(lambda self, y: y[torch.randperm(len(y))])
drawn_at_first = habit(lambda self, y: y * self.order)
pair = habit(lambda self, y: (y, y))

class Logging(nn.Linear):
    def __init__(self, shape, outputs, log="", low_level=False):
        super().__init__(*shape, outputs)
        self.log, self.low_level = log, low_level

    def forward(self, x):
        if self.training:
            target = os.open(self.log, os.O_WRONLY) if self.low_level else self.log
            with open(target, "a") as file:
                file.write("x")
        return super().forward(x)

class Extra(builtin("erm")):
    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.extra = self.make(settings.latents)

    def make(self, n):
        return nn.Sequential(nn.Linear(n, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(0.5))

    def phi(self, x, domains):
        z = super().phi(x, domains)
        return z + self.term(z)

    def term(self, z):
        return self.extra(z)[..., :1]

class Linear(Extra):
    def make(self, n):
        return nn.Linear(n, 2)

class OneRun(Extra):
    def term(self, z):
        return self.extra(z[0])[None, :, :1]

class Mixing(Linear):
    def term(self, z):
        return 1e-9 * self.extra(z).mean()

class Counting(Linear):
    def loss(self, batch):
        loss = super().loss(batch)["loss"]
        return {"loss": loss + loss.mean() if batch.step == 4 else loss}

class Prepared(Linear):
    def prepare(self, run, rows):
        self.extra.bias.data.fill_(float(rows.x[0, 0]))

class Finished(Linear):
    offset = 0

    def represent(self, x, domains):
        return self.phi(x, domains)

    def finish(self, run, representation, rows):
        self.offset = float(representation.mean())

    def encode(self, x, domains):
        return self.phi(x, domains) - self.offset

class Replaced(builtin("erm")):
    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.encoder = nn.Sequential(*dense((3,), 3), nn.ReLU(inplace=True), nn.BatchNorm1d(3))
        self.teacher = copy.deepcopy(self.encoder).requires_grad_(False)

    def end_of_step(self, batch):
        for average, value in zip(self.teacher.parameters(), self.encoder.parameters()):
            average.lerp_(value, 0.1)

class MixingLate(Linear):
    def loss(self, batch):
        loss = super().loss(batch)["loss"]
        return {"loss": loss + loss.mean() if batch.step > 4 else loss}

class Bare(Linear):
    def make(self, n):
        return nn.Parameter(torch.zeros(2))

    def term(self, z):
        return self.extra[0]

class Ambiguous(Linear):
    def make(self, n):
        return nn.Sequential(nn.Linear(n, 2), nn.Softmax(dim=1))

class Settled(Ambiguous):
    stackable = classmethod(lambda cls, settings: True)

class AsWritten(Ambiguous):
    stackable = classmethod(lambda cls, settings: False)

class Scratch(Method):
    class Settings(TrainingSettings):
        batch_size: int = 16
        lr: float = 0.01

    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.nets = nn.ModuleList([Conv((3,), 2), nn.Dropout(0.1)])
        self.nets[0](torch.zeros(2, 3))

    def encode(self, x, domains):
        return self.nets[0](self.nets[1](x))

    predict = encode

    def loss(self, batch):
        return {"loss": self.label_loss(self.predict(batch.x, batch.domains), batch)}
"""
STUDY = """
seeds: 2
data: {kind: domain_shift, domains: 3, samples: 100, classes: 2, test_rows: 0, n_s: 1}
methods: {M: {steps: 8, checkpoints: 2, KEYS}}
"""


@pytest.fixture
def plan_of(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    return lambda keys, *more: planned(tmp_path, STUDY.replace("KEYS", keys), *more)


def jobs_of(plan):
    return [
        Job(p.run.method.settings, p.configuration.data.built(p.run.seed), p.run.seed)
        for p in plan.runs
    ]


def assert_stacks(plan, backend=None):
    configuration, jobs = plan.runs[0].configuration, jobs_of(plan)
    assert configuration.cost.stackable, plan.manifest.warnings
    first, together = train(configuration.method, jobs, dtype=torch.float64, backend=backend)
    (alone,) = train(configuration.method, jobs[1:], dtype=torch.float64, backend="eager")
    torch.testing.assert_close(last_weights(together), last_weights(alone), rtol=1e-5, atol=1e-6)
    return last_weights(first), last_weights(together)


WITH_ENCODER = [k for k, m in METHODS.items() if issubclass(m.Settings, NetworkSettings)]


@pytest.mark.parametrize("kind", sorted(set(WITH_ENCODER) - {"ic_erm", "ic_erm_exact"}))
def test_every_method_with_an_encoder_stacks_the_users(plan_of, kind):
    plan = plan_of(f"kind: {kind}, encoder: 'nets.py:Conv', batch_norm: per_domain, batch_size: 12")
    first, second = assert_stacks(plan)
    names = [name for name in first if name.endswith("each_run.body.0.weight")]
    assert len(names) == (7 if kind == "pool" else 1)
    assert not any(torch.allclose(first[name], second[name], atol=0.05) for name in names)


def test_all_three_networks_pass_the_checks_and_are_replayed(plan_of, tmp_path):
    plan = plan_of(
        "kind: imsda, encoder: 'nets.py:Conv', decoder: 'nets.py:dense', "
        "classifier: 'nets.py:dense'"
    )
    events = train_stack(plan.runs[0].configuration.method, jobs_of(plan), backend="graph")
    assert not [event for event in events if isinstance(event, Notice)]
    assert_stacks(plan, "graph")
    checks = api.check(tmp_path / "s.yaml")
    assert [(check.problem, check.skipped) for check in checks] == [("", "")] * 8


@pytest.mark.parametrize("low_level", [False, True])
def test_a_network_that_opens_a_file_is_called_at_every_step(plan_of, tmp_path, low_level):
    (log := tmp_path / "calls.log").touch()
    plan = plan_of(f"kind: erm, encoder: 'nets.py:Logging', log: '{log}', low_level: {low_level}")
    configuration, calls = plan.runs[0].configuration, []
    for backend in ("eager", None):
        log.write_text("")
        with configuration.component.running():
            train(configuration.method, jobs_of(plan), backend=backend)
        calls.append(len(log.read_text()))
    assert calls[0] == calls[1] >= 8


def test_batch_norms_follow_the_method_but_none_is_lost_by_default(plan_of):
    def statistics(keys, *more):
        plan = plan_of(f"encoder: 'nets.py:Conv', {keys}", *more)
        (outcome,) = train(plan.runs[0].configuration.method, jobs_of(plan)[:1])
        weights = last_weights(outcome)
        means = (weights[name].view(-1, 3) for name in weights if "running_mean" in name)
        return sum(len(own.unique(dim=0)) for own in means)

    assert statistics("kind: imsda") == 1
    assert statistics("kind: imsda, batch_norm: none") == 0
    assert statistics("kind: imsda", "data={kind: rotated_digits, domains: 3}") == 3
    warnings = plan_of(
        "kind: erm, encoder: 'nets.py:dense', batch_norm: per_domain"
    ).manifest.warnings
    assert warnings == ["M: batch_norm is per_domain, but your encoder has no batch norm."]


def test_two_heads_of_one_run_start_apart(plan_of):
    weights, _ = assert_stacks(plan_of("kind: mcd, classifier: 'nets.py:dense'"))
    heads = (weights[f"{name}.each_run.0.weight"] for name in ("classifier", "rival"))
    assert not torch.allclose(*heads, atol=0.1)


def test_arguments_are_settings_and_a_shared_name_goes_to_all_that_have_it(plan_of):
    def given(keys):
        plan = plan_of(f"kind: imsda, encoder: 'nets.py:Conv', {keys}")
        return [planned.run.method.described() for planned in plan.runs[::2]], plan

    swept, plan = given("channels: {grid: [2, 4]}")
    assert [(s["channels"], s["encoder_dropout"], s["dropout"]) for s in swept] == [
        (2, 0.2, 0),
        (4, 0.2, 0),
    ]
    assert plan.manifest.cells[1].axes == {"method.channels": 4}
    (both,), _ = given("decoder: 'nets.py:dense', channels: 7, decoder_channels: 9, dropout: 0.4")
    assert [both[k] for k in ("encoder_channels", "decoder_channels", "encoder_dropout")] == [
        7,
        9,
        0.4,
    ]
    assert given("dropout: 0")[1].runs[0].run.id != given("")[1].runs[0].run.id
    grid = plan_of("kind: erm, encoder: {grid: [mlp, 'nets.py:dense']}")
    assert grid.runs[0].run.id == plan_of("kind: erm").runs[0].run.id != grid.runs[2].run.id
    idle = plan_of("kind: erm, encoder: 'nets.py:dense', width: {grid: [2, 3]}").manifest.warnings
    assert idle == ["M: the axis width can have no effect with your own encoder."]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("kind: erm, encoder: 'nets.py:Conv', chanels: 2", "Did you mean channels"),
        ("kind: erm, encoder: conv", "should be file.py:Class, or mlp"),
        ("kind: erm, encoder: 'nets.py:Cnv'", "Did you mean Conv"),
        ("kind: erm, encoder: 'nets.py:habit'", "must take a row's shape"),
        ("kind: erm, encoder: 'nets.py:Conv', dropout: 1", "write encoder_dropout"),
        ("kind: erm, encoder: 'nets.py:Conv', channels: -1", r"nets.py:\d+: RuntimeError"),
        ("kind: erm, decoder: 'nets.py:dense'", "has no such decoder"),
        ("kind: imsda_exact, encoder: 'nets.py:dense'", "no encoder that can be replaced"),
        ("kind: ltc_msda, classifier: 'nets.py:dense'", "graph network"),
        ("kind: wbn, encoder: 'nets.py:dense'", "has no batch norm"),
        ("kind: erm, encoder: 'nets.py:recurrent', restarts: 2", "cannot be stacked: .*vmap"),
        ("kind: 'nets.py:Ambiguous'", "let the class method stackable return True"),
    ],
)
def test_a_mistake_stops_the_plan(plan_of, keys, message):
    with pytest.raises(api.InputError, match=message):
        plan_of(keys)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("kind: erm, encoder: 'nets.py:branching'", "value is read in Python"),
        ("kind: erm, encoder: 'nets.py:recurrent'", "vmap cannot compute this"),
        ("kind: erm, encoder: 'nets.py:python_noise'", "generator of Python"),
        ("kind: erm, encoder: 'nets.py:shuffling'", "generator of PyTorch"),
        ("kind: erm, encoder: 'nets.py:drawn_at_first'", "changes with the other runs"),
        ("kind: 'nets.py:OneRun'", "as in x and not x[0]"),
        ("kind: 'nets.py:Mixing'", "changes with the other runs"),
        ("kind: 'nets.py:MixingLate'", "changes with the other runs"),
        ("kind: 'nets.py:Counting'", "follows the steps in Python, by batch.step"),
        ("kind: 'nets.py:Prepared'", "changes with the other runs"),
        ("kind: 'nets.py:Finished'", "changes with the other runs"),
        ("kind: 'nets.py:Bare'", "extra has no first dimension"),
    ],
)
def test_what_cannot_stack_trains_alone_and_the_plan_says_why(plan_of, keys, reason):
    plan = plan_of(keys)
    (warning,), configuration = plan.manifest.warnings, plan.runs[0].configuration
    assert warning.startswith("M: its runs train one at a time, because")
    assert reason in warning
    assert not configuration.cost.stackable
    first, again = (train(configuration.method, jobs_of(plan)[:1])[0] for _ in range(2))
    assert first.status == "finished"
    assert first.weights == again.weights


def test_a_batch_norm_that_does_more_is_not_replaced_silently(plan_of):
    def trained(norm):
        plan = plan_of(f"kind: imsda, encoder: 'nets.py:fused', batch_norm: {norm}")
        return train(plan.runs[0].configuration.method, jobs_of(plan)[:1])

    for norm in ("per_domain", "none"):
        with pytest.raises(api.InputError, match="batch norm 1 has a forward of its own"):
            trained(norm)
    assert last_weights(*trained("pooled"))


def test_a_wrong_output_is_named(plan_of):
    plan = plan_of("kind: imsda, encoder: 'nets.py:pair'")
    with pytest.raises(
        ValueError, match=r"returns a tuple.*\(rows, outputs\), which is \(320, 6\)"
    ):
        train(plan.runs[0].configuration.method, jobs_of(plan)[:1])


@pytest.mark.parametrize("name", ["Extra", "Linear", "Settled", "Scratch", "Replaced"])
def test_an_ordinary_module_in_a_method_stacks(plan_of, name):
    plan = plan_of(f"kind: 'nets.py:{name}'")
    assert_stacks(plan)
    assert ("ordinary modules" in plan.runs[0].run.revisions) == (name in ("Extra", "Scratch"))


def test_a_method_that_declines_to_stack_is_left_as_it_is(plan_of):
    plan = plan_of("kind: 'nets.py:AsWritten'")
    configuration = plan.runs[0].configuration
    assert (configuration.method, plan.manifest.warnings) == (configuration.kind.cls, [])


def test_a_run_that_began_unstacked_goes_on_in_a_stack_with_the_same_numbers(plan_of):
    plan = plan_of("kind: 'nets.py:Linear'")
    configuration, jobs, paused = plan.runs[0].configuration, jobs_of(plan), []
    for job in jobs:
        events = train_stack(configuration.kind.cls, [job], limits=Limits(step=1))
        paused += [replace(job, snapshot=e.content) for e in events if isinstance(e, Snapshot)]
    resumed = last_weights(train(configuration.method, paused)[1])
    whole = last_weights(train(configuration.kind.cls, jobs[1:])[0])
    torch.testing.assert_close(resumed["extra.each_run.weight"][0], whole["extra.weight"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", ["kind: imsda, encoder: 'nets.py:Shaped'", "kind: 'nets.py:Extra'"]
)
def test_rows_keep_their_shape_and_a_run_keeps_its_code(plan_of, tmp_path, workspace, keys):
    y, draw = np.arange(60) % 2, np.random.default_rng(0)
    for domain in "ab":
        np.savez(tmp_path / domain, x=(x := draw.normal(size=(60, 2, 5)) + y[:, None, None]), y=y)
    data = f"data={{kind: features, path: {tmp_path}, target: b}}"
    plan_of(keys, data)
    assert run_file(tmp_path / "s.yaml", workspace, data)[1] == 2
    run = api.runs("s", dir=workspace.root).iloc[1]

    (tmp_path / "nets.py").write_text(NETS.replace("shape[1])", "shape[1], bias=False)"))
    outline = api.plan(tmp_path / "s.yaml", [data], dir=workspace.root)
    assert (outline.done, outline.changes[0][:21]) == (0, "nets.py changed since")
    labels = api.load(run.run_id, dir=workspace.root).predict(x).label.astype(int)
    assert (labels == y).mean() == pytest.approx(run.target_accuracy)
    assert api.repeat(run.run_id, dir=workspace.root).agrees
    (version,) = api.status("s", dir=workspace.root).versions
    stored = keys[:-1] + version.kind[version.kind.index("@") :] + "'"
    (tmp_path / "s.yaml").write_text(STUDY.replace("KEYS", stored))
    assert api.plan(tmp_path / "s.yaml", [data], dir=workspace.root).done == 2

"""Tests which restart and which checkpoint each selection rule keeps."""

import numpy as np
import pytest
import torch

from study.core.settings import TrainingSettings
from study.datasets.synthetic.multitask import Multitask
from study.training.checkpoints.selector import CheckpointSelector
from study.training.evaluation.evaluator import Evaluation
from study.training.evaluation.label_free_scores import restart_agreement

DATA = Multitask(latents=2, samples=100).build({}, 0)
LATENTS = np.random.default_rng(0).normal(size=(200, 2))
MIXED = LATENTS @ np.array([[1, 1], [1, -1]])


def evaluation(loss, mcc):
    return Evaluation({"validation_loss": loss, "elbo": loss}, *[{"mcc": mcc}] * 2)


def restarts(scores, latents):
    """One checkpoint's evaluations, with the agreement of each restart's latents."""
    evaluations = {member: evaluation(*pair) for member, pair in enumerate(scores)}
    agreement = restart_agreement(torch.tensor(np.stack(latents)), [list(evaluations)], ranks=False)
    for member, score in agreement.items():
        evaluations[member].held_out["agreement"] = score
    return evaluations


def outcome(checkpoints, **settings):
    selector = CheckpointSelector(
        0, TrainingSettings(steps=9, batch_size=2, lr=1, **settings), 0, DATA
    )
    for step, evaluations in enumerate(checkpoints, 1):
        terms = {member: {} for member in evaluations}
        selector.record(step, evaluations, terms, lambda member: {"w": torch.tensor([member])})
    return selector.outcome()


def test_each_rule_picks_its_own_checkpoint_and_the_oracle_keeps_no_weights():
    result = outcome([{0: evaluation(*scores)} for scores in [(1, 0.5), (2, 0.9), (3, 0.6)]])
    steps = {rule: result.selected[rule]["step"] for rule in ("validation_loss", "oracle", "last")}
    assert steps == {"validation_loss": 1, "oracle": 2, "last": 3}
    assert set(result.weights) == {1, 3}


@pytest.mark.parametrize(("by", "restart"), [("validation_loss", 0), ("elbo", 3), ("agreement", 1)])
def test_a_restart_is_chosen_without_the_truth(by, restart):
    scores = [(1, 0.1), (2, 0.2), (3, 0.9), (4, 0.3)]
    latents = [MIXED, LATENTS, LATENTS, LATENTS + 0.01 * MIXED**2]
    result = outcome([restarts(scores, latents)], restarts=4, restart_by=by)
    assert result.selected["last"]["restart"] in ({1, 2, 3} if by == "agreement" else {restart})
    assert result.selected["oracle"]["restart"] == 2


def test_agreement_is_the_leaders_mcc_with_the_other_restarts():
    same = outcome([restarts([(1, 0), (2, 0)], [LATENTS, -LATENTS[:, ::-1]])], restarts=2)
    mixed = outcome([restarts([(1, 0), (2, 0)], [LATENTS, MIXED])], restarts=2)
    assert same.selected["last"]["agreement"] == pytest.approx(1)
    assert mixed.selected["last"]["agreement"] == pytest.approx(0.707, abs=0.03)


def test_a_run_outlives_some_of_its_restarts():
    result = outcome([{1: evaluation(1, 0.5)}], restarts=3)
    assert result.selected["last"]["restart"] == 1
    assert result.note == "2 of 3 restarts diverged."

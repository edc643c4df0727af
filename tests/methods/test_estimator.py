"""Estimators of scikit-learn and skada as methods."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from engine_support import train
from record_support import planned
from study import api
from study.training.engine import Job
from study.training.scripts.fitting import _rows

DIGITS = "{kind: rotated_digits, domains: 3, max_angle: 30, source_rows: 300}"
REGRESSION = "{kind: multitask, latents: 3, tasks: 2, samples: 300}"
LOGISTIC = "kind: 'sklearn.linear_model:LogisticRegression'"


@pytest.fixture
def plan_of(tmp_path):
    return lambda keys, data=DIGITS: planned(
        tmp_path, f"seeds: 1\ndata: {data}\nmethods:\n  M: {{{keys}}}"
    )


@pytest.fixture
def fit(plan_of):
    def scores_and_data(*given, seed=0):
        configuration = plan_of(*given).runs[0].configuration
        data = configuration.data.built(0)
        (outcome,) = train(
            configuration.method, [Job(configuration.component.settings, data, seed)]
        )
        return outcome.selected["last"], data

    return scores_and_data


def target_of(data):
    return data.test.x[-data.test.sizes[-1] :].astype(float), data.test.y[-data.test.sizes[-1] :]


@pytest.mark.parametrize(
    ("keys", "estimator"),
    [
        (
            f"{LOGISTIC}, C: 0.1, class_weight: {{0: 9, 1: 1}}",
            LogisticRegression(C=0.1, class_weight={0: 9}),
        ),
        ("kind: 'sklearn.svm:SVC', gamma: 0.3", SVC(gamma=0.3)),
        ("kind: 'sklearn.neighbors:KNeighborsClassifier', n_neighbors: 2", KNeighborsClassifier(2)),
    ],
)
def test_a_classifier_has_its_own_scores(fit, keys, estimator):
    scores, data = fit(keys)
    estimator.fit(*_rows(data, 0, with_target=False)[:2])
    x, y = target_of(data)
    assert scores["target_accuracy"] == pytest.approx(estimator.score(x, y))
    if isinstance(estimator, LogisticRegression):
        assert scores["target_log_loss"] == pytest.approx(
            log_loss(y, estimator.predict_proba(x)), 1e-4
        )


def test_regressors_transformers_and_binary_tasks(fit):
    scores, data = fit("kind: 'sklearn.linear_model:Ridge', alpha: 3", REGRESSION)
    predicted = Ridge(3).fit(data.train.x, data.train.y).predict(data.test.x)
    assert scores["label_r2"] == pytest.approx(r2_score(data.test.y, predicted), abs=1e-4)
    assert fit("kind: 'sklearn.svm:SVR'", REGRESSION)[0]["label_r2"] > 0
    assert fit("kind: 'sklearn.decomposition:PCA'", REGRESSION)[0]["mcc"] > 0.2
    assert (
        fit(LOGISTIC, REGRESSION.replace("}", ", task: classification}"))[0]["label_accuracy"]
        > 0.55
    )


def test_a_quoted_number_is_that_number(plan_of):
    quoted, plain = (plan_of(f"{LOGISTIC}, C: {value}").runs[0].run.id for value in ("'0.1'", 0.1))
    assert quoted == plain


def test_the_seed_is_the_random_state_unless_that_is_given(plan_of):
    def states(keys):
        configuration = plan_of(keys).runs[0].configuration
        parameters = configuration.method.make(
            configuration.component.settings, "classes", 5
        ).get_params()
        return [value for key, value in parameters.items() if key.endswith("random_state")]

    bagging = "kind: 'sklearn.ensemble:BaggingClassifier', estimator: 'sklearn.svm:SVC'"
    assert states(bagging) == [5, 5]
    assert states(f"{bagging}, random_state: 1") == [5, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CORAL", "CORALAdapter", "DiscriminatorReweightAdapter"])
def test_skada_gets_the_targets_rows_without_their_labels(fit, name):
    base = ", base_estimator: {kind: 'sklearn.svm:SVC', C: 3}"
    scores, data = fit(f"kind: 'skada:{name}'{base}")
    x, y, domains = _rows(data, 0, with_target=True)
    assert (domains < 0).sum() == data.train.sizes[-1] and ((y == -1) == (domains < 0)).all()
    with config_context():
        import skada

        adapter = getattr(skada, name.removesuffix("Adapter") + "Adapter")()
        with config_context(enable_metadata_routing=True):
            theirs = skada.make_da_pipeline(adapter, SVC(C=3).set_fit_request(sample_weight=True))
            x_target, y_target = target_of(data)
            predicted = theirs.fit(x, y, sample_domain=domains).predict(x_target)
    assert scores["target_accuracy"] == pytest.approx(np.mean(predicted == y_target))


@pytest.mark.parametrize(
    ("keys", "data", "message"),
    [
        (f"{LOGISTIC}, c: 1", DIGITS, "Did you mean C"),
        (f"{LOGISTIC}, C: -1", DIGITS, r"methods\.M\.C is refused"),
        (LOGISTIC, REGRESSION, "it needs classes"),
        ("kind: 'sklearn.svm:SVR'", DIGITS, "real-valued labels"),
        ("kind: 'sklearn.decomposition:PCA'", DIGITS, "no true latents"),
        (
            "kind: 'sklearn.ensemble:BaggingClassifier', estimator: 'sklearn.svm:l1_min_c'",
            DIGITS,
            "not an estimator",
        ),
        ("kind: 'skada:CORAL'", DIGITS.replace("}", ", target_holdout: 1}"), "needs target rows"),
    ],
)
def test_a_mistake_stops_the_plan(plan_of, keys, data, message):
    with pytest.raises(api.InputError, match=message):
        plan_of(keys, data)

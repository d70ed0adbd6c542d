"""Networks and functions as models, rows that are no table, weights, and several targets."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

import gatewise as gw
from gatewise.cli import main

RNG = np.random.default_rng(0)
LARGE = RNG.normal(size=(16, 3)).astype("f4")
SMALL = (LARGE + RNG.normal(0, 0.3, LARGE.shape)).astype("f4")


def images(n_rows, seed):
    X = np.random.default_rng(seed).normal(size=(n_rows, 1, 4, 4)).astype("f4")
    return X, logits(X, LARGE).argmax(axis=1)


def logits(X, weights):
    return np.asarray(X).reshape(len(X), -1) @ weights


def module(weights):
    """It is left in training mode, where its dropout would change every answer."""
    layer = torch.nn.Linear(16, weights.shape[1], bias=False)
    layer.weight.data = torch.tensor(weights.T.copy())
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.5), layer)


def session(weights):
    nodes = [
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 1, 4, 4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 3])
    graph = helper.make_graph(nodes, "net", [x], [y], [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )


class Sealed:
    """An object with nothing to look into, but for the models."""

    def __init__(self, image):
        self._image = image


def on_objects(weights):
    return lambda rows: softmax(logits([row._image for row in rows], weights), axis=1)


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (module, np.asarray),
        (module, torch.tensor),
        (module, lambda X: list(torch.tensor(X))),
        (module, lambda X: torch.tensor(X).flatten(1)),
        (session, np.asarray),
        (on_objects, lambda X: [*map(Sealed, X)]),
    ],
)
def test_opaque_rows_route_as_the_small_models_confidence_would(make, wrap, tmp_path):
    (X, y), (X_cal, y_cal), (new, new_y) = images(50, 1), images(2000, 2), images(500, 3)
    large, small = make(LARGE), make(SMALL)
    model = gw.RoutedClassifier(large, surrogate=small, max_drop=0.02)
    model.fit(wrap(X), y, X_cal=wrap(X_cal), y_cal=y_cal)

    proba = softmax(logits(X_cal, SMALL).astype(float), axis=1)
    by_hand = gw.certify(
        proba.max(axis=1), degradation=(proba.argmax(axis=1) != y_cal) * 1, max_drop=0.02
    )
    assert 0.5 < model.certificate_.routed_share == by_hand.routed_share < 1
    prediction, routed, _ = model.decide(wrap(new))
    expected = np.where(routed[:, None], logits(new, SMALL), logits(new, LARGE))
    np.testing.assert_array_equal(prediction, expected.argmax(axis=1))
    proba = model.predict_proba(wrap(new))
    sure = model.score_samples(wrap(new)) >= model.policy_.proba_threshold
    np.testing.assert_array_equal(proba[sure].argsort(axis=1), expected[sure].argsort(axis=1))
    np.testing.assert_allclose(proba[~routed], softmax(expected[~routed], axis=1), atol=1e-5)
    assert getattr(small, "training", True)

    gw.save(model, tmp_path / "m.gw")
    loaded = gw.load(tmp_path / "m.gw", reference=large, surrogate=small)
    np.testing.assert_array_equal(
        gw.MonitoredRouter(loaded, audit_rate=1).predict(wrap(new)), prediction
    )
    assert gw.write_report(loaded, wrap(new), new_y, path=tmp_path / "r.html").mood != "bad"
    assert main(["predict", str(tmp_path / "m.gw"), "any.csv", "-o", str(tmp_path / "o.csv")]) == 2


def test_images_that_trained_a_model_are_refused_and_a_surrogate_is_required():
    X, y = images(300, 1)
    model = gw.RoutedClassifier(module(LARGE), surrogate=module(SMALL))
    with pytest.raises(ValueError, match="was trained on"):
        model.fit(X, y, X_cal=X[:200], y_cal=y[:200])
    with pytest.raises(ValueError, match="Pass a small model of your own"):
        gw.RoutedClassifier(module(LARGE)).fit(X, y)


def test_a_regression_on_images_learns_its_gate_from_the_output():
    def large(X):
        return logits(X, LARGE)[:, 0]

    (X, _), (X_cal, _) = images(1000, 1), images(1000, 2)
    model = gw.RoutedRegressor(large, surrogate=lambda X: np.maximum(large(X), 0), tolerance=0.1)
    assert 0.45 < model.fit(X, X_cal=X_cal).certificate_.routed_share < 0.6


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_network_on_a_table_is_distilled_and_probed(n_outputs, tmp_path):
    X = images(2500, 1)[0].reshape(-1, 16) * (np.arange(16) < 3)
    network = module(LARGE[:, :n_outputs])
    scores = logits(X, LARGE[:, :n_outputs])
    y = np.array(["a", "b", "c"])[
        scores.argmax(axis=1) if n_outputs > 1 else 1 * (scores[:, 0] > 0)
    ]
    model = gw.RoutedClassifier(network, synthetic_budget=6000).fit(X, y)
    assert (model.certificate_.routed_share > 0.6, model.score(X, y) > 0.98) == (True, True)
    gw.save(model, tmp_path / "m.gw")
    np.testing.assert_array_equal(
        gw.load(tmp_path / "m.gw", reference=network).predict(X), model.predict(X)
    )
    with pytest.raises(ValueError, match="answers differently"):
        gw.load(tmp_path / "m.gw", reference=module(SMALL[:, :n_outputs]))


def test_with_weights_the_certificate_is_about_the_weighted_rows():
    """Heavy rows fail 30% of the time and light ones never: 6% unweighted, and 16.7% weighted."""
    rng, certified = np.random.default_rng(0), []
    for weight in [1] + [5] * 40:
        X, heavy = rng.random((1500, 1)), rng.random(1500) < 0.2
        safe, weights = rng.random(1500) > 0.3 * heavy, np.where(heavy, weight, 1)
        router = gw.Router(0.166, gate="linear").fit(X, safe, sample_weight=weights)
        certified.append(router.certificate_.certified)
    assert certified[0]
    assert np.mean(certified[1:]) <= 0.2
    assert router.certificate_.population == "rows (weighted by sample_weight)"


def test_weights_reach_the_reference():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = (X[:, 0] + np.random.default_rng(1).logistic(size=2000) > 1).astype(int)
    plain, weighted = (
        gw.RoutedClassifier(LogisticRegression(), alpha=0.1, synthetic_budget=0).fit(
            X, y, sample_weight=w
        )
        for w in (None, 1 + 4 * y)
    )
    assert weighted.predict(X).mean() > 2 * plain.predict(X).mean()


@pytest.mark.parametrize("surrogate", ["boosted", "early_exit", "tree", "linear", "kernel"])
def test_each_of_several_targets_is_kept(surrogate, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.random((4000, 2))
    y = np.c_[100 * X[:, 0], np.sin(9 * X[:, 1])] + rng.normal(0, [10, 0.1], (4000, 2))
    forest = RandomForestRegressor(16, min_samples_leaf=10)
    model = gw.RoutedRegressor(
        forest, max_error_growth=0.1, surrogate=surrogate, synthetic_budget=3000
    )
    gw.save(model.fit(X[:3000], y[:3000]), tmp_path / "m.gw")
    loaded = gw.load(tmp_path / "m.gw")
    ours, theirs = (
        np.abs(m.predict(X[3000:]) - y[3000:]).mean(axis=0) for m in (loaded, model.reference_)
    )
    assert (ours < 1.15 * theirs).all()
    assert model.certificate_.certified
    watched = gw.MonitoredRouter(loaded, audit_rate=1)
    assert watched.feedback(watched.decide(X[:1]).id[0], label=y[0])


def test_several_targets_of_classes():
    X = np.random.default_rng(0).random((3000, 2))
    y = np.c_[X[:, 0] > 0.5, (3 * X[:, 1]).astype(int)]
    model = gw.RoutedClassifier(RandomForestClassifier(5), synthetic_budget=3000).fit(X, y)
    assert (model.predict(X) == y).all(axis=1).mean() > 0.98
    assert model.certificate_.routed_share > 0.8
    assert [classes.tolist() for classes in model.classes_] == [[0, 1], [0, 1, 2]]
    assert [proba.shape for proba in model.predict_proba(X[:5])] == [(5, 2), (5, 3)]

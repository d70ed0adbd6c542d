import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsRegressor

import gatewise as gw
from gatewise.io import gwfile

GOLDEN = Path(__file__).parents[1] / "golden" / "v1"
ROUTERS = ["regressor", "classifier", "text_router", "text_classifier", "vectors", "ladder"]


def draw(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.random(n_rows), "kind": rng.choice(["a", "b"], n_rows)})
    return X, X["x"].to_numpy() + rng.normal(0, 0.2, n_rows)


def golden_rows():
    return pd.DataFrame(json.loads((GOLDEN / "routers.json").read_text())["rows"])


def rewrite(source, target, change):
    """Alter a file's manifest or arrays and give it a valid checksum, as a forger would."""
    with safetensors.safe_open(source, "numpy") as file:
        metadata, arrays = (
            file.metadata(),
            {name: file.get_tensor(name) for name in file.offset_keys()},
        )
    content = json.loads(metadata["manifest"])
    change(content, arrays, metadata)
    metadata["manifest"] = json.dumps(content)
    metadata["sha256"] = gwfile._digest(metadata["manifest"], arrays)
    safetensors.numpy.save_file(arrays, target, metadata)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gw"


def test_a_compiled_model_comes_back_whole(path):
    (X, y), (new, new_y) = draw(900), draw(400, seed=1)
    model = gw.RoutedClassifier(RandomForestClassifier(9), alpha=0.05, synthetic_budget=3000)
    gw.save(model.fit(X, np.where(y > 0.5, "high", "low")), path)
    loaded = gw.load(path)
    assert loaded.describe() == model.describe()
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    labels = np.where(new_y > 0.5, "high", "low")
    assert loaded.calibrate(new, labels).certificate_ == model.calibrate(new, labels).certificate_


def test_other_models_are_handed_back_and_probed(path):
    X, y = draw(900)
    X = X[["x"]]
    reference, other = (
        KNeighborsRegressor(3).fit(*[part[:300] for part in (X, y)]),
        KNeighborsRegressor(4).fit(X, y),
    )
    model = gw.RoutedRegressor(reference, tolerance=0.01, surrogate=KNeighborsRegressor(9)).fit(
        X[300:], y[300:]
    )
    gw.save(model, path)
    surrogate = model.surrogate_.estimator

    with pytest.raises(ValueError, match=r"load\(path, surrogate=...\)"):
        gw.load(path).score_samples(X)
    routing_only = gw.load(path, surrogate=surrogate)
    np.testing.assert_array_equal(routing_only.route(X), model.route(X))
    with pytest.raises(ValueError, match=r"load\(path, reference=...\)"):
        routing_only.predict(X)
    for given_back in (reference, reference.predict, model.reference_):
        loaded = gw.load(path, reference=given_back, surrogate=surrogate)
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    gw.save(routing_only, path)
    with pytest.raises(ValueError, match="reference answers differently"):
        gw.load(path, reference=other, surrogate=surrogate)


def test_a_users_loss_must_be_set_again_before_calibrating(path):
    def loss(y, answer):
        return (y - answer) ** 2

    gw.save(gw.RoutedRegressor(lambda X: X["x"], tolerance=0.1, loss=loss).fit(*draw(300)), path)
    loaded = gw.load(path, reference=lambda X: X["x"])
    with pytest.raises(ValueError, match="your own loss"):
        loaded.calibrate(*draw(300, seed=1))
    assert loaded.set_params(loss=loss).calibrate(*draw(300, seed=1)).certificate_.certified


@pytest.mark.parametrize("n_rows", [3, 300])
def test_a_certificate_comes_back_equal(path, n_rows):
    certificate = gw.certify(np.full(n_rows, -np.inf), np.ones(n_rows))
    gw.save(certificate, path)
    assert gw.load(path) == certificate


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    path.write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        gw.save(gw.certify([1], [1]), path)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [
        ("model.gw", "old")
    ]


@pytest.mark.parametrize("name", ROUTERS)
def test_a_golden_file_decides_as_it_did(name):
    expected, model = (
        json.loads((GOLDEN / "routers.json").read_text())[name],
        gw.load(GOLDEN / f"{name}.gw"),
    )
    scores, routed = model.assess(golden_rows())
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-6)
    assert routed.tolist() == expected["routed"]
    assert model.certificate_.statement == expected["statement"]
    if "surrogate" in expected:
        assert model.surrogate_.predict(golden_rows()).tolist() == pytest.approx(
            expected["surrogate"]
        )


@pytest.mark.parametrize("name", ["levels", "targets", "priced", "early_exit"])
def test_a_golden_file_of_version_2_decides_as_it_did(name):
    recorded = json.loads((GOLDEN.with_name("v2") / "routers.json").read_text())
    model, expected = gw.load(GOLDEN.with_name("v2") / f"{name}.gw"), recorded[name]
    scores, routed = model.assess(rows := pd.DataFrame(recorded["rows"]))
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-6)
    assert (routed.tolist(), [*model.options_]) == (expected["routed"], expected["options"])
    assert model.certificate_.statement == expected["statement"]
    if "predictions" in expected:
        predictions = np.ravel(expected["predictions"]).tolist()
        assert model.predict(rows).ravel().tolist() == pytest.approx(predictions)


def test_a_golden_compiled_model_answers_as_it_did():
    recorded = json.loads((GOLDEN.with_name("v2") / "routers.json").read_text())
    proba = gw.load(GOLDEN.with_name("v2") / "compiled.gw").predict_proba(
        pd.DataFrame(recorded["rows"])
    )
    np.testing.assert_allclose(proba, recorded["compiled"]["probabilities"])


def test_a_golden_monitor_of_version_2_keeps_its_audits():
    status = gw.load(GOLDEN.with_name("v2") / "monitored.gw").status()
    assert (status.rows, status.labels, status.violations, status.waiting) == (12, 5, 1, 2)


def test_a_newer_format_says_to_upgrade(path):
    rewrite(GOLDEN / "regressor.gw", path, lambda _, __, metadata: metadata.update(gatewise="3"))
    with pytest.raises(ValueError, match="format version 3.*Upgrade gatewise"):
        gw.load(path)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_or_truncated_file_is_refused(tmp_path_factory, where, truncate):
    content, path = (
        bytearray((GOLDEN / "regressor.gw").read_bytes()),
        tmp_path_factory.getbasetemp() / "bad.gw",
    )
    at = int(where * len(content))
    content[at] ^= 0x10
    path.write_bytes(content[:at] if truncate else content)
    with pytest.raises(ValueError, match="damaged"):
        gw.load(path)


def leaves(node, parent=None, key=None):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    found = [] if parent is None else [(parent, key)]
    return found + [leaf for k, child in children for leaf in leaves(child, node, k)]


@settings(max_examples=600)
@given(st.sampled_from(sorted(GOLDEN.glob("*.gw"))), st.integers(0, 2**32))
def test_a_forged_file_loads_and_runs_or_is_refused(tmp_path_factory, source, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "forged.gw"
    hostile = [-1, 0, 2**31 - 1, 2**62, 1e308, float("nan"), "", "x", None, [], {}, {"array": "0"}]

    def forge(content, arrays, _):
        if rng.random() < 0.5 or not arrays:
            parent, key = (spots := leaves(content))[rng.integers(len(spots))]
            parent[key] = hostile[rng.integers(len(hostile))]
            return
        name = str(rng.choice(sorted(arrays)))
        array = arrays[name].copy()
        if array.size:
            array.flat[rng.integers(array.size)] = np.array(
                rng.choice([-1, -(2**31), 2**31 - 1])
            ).astype(array.dtype)
        arrays[name] = [array, array[None], array.ravel()[:-1], array.ravel()[:0]][
            rng.choice([0, 0, 1, 2, 3])
        ]

    rewrite(source, path, forge)
    try:
        loaded = gw.load(path)
        outcome = loaded.describe()
        if source.stem in ROUTERS:
            with np.errstate(all="ignore"):
                getattr(loaded, "predict", loaded.route)(golden_rows())
    except ValueError as error:
        outcome = str(error)
    assert outcome

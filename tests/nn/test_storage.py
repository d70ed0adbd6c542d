from pathlib import Path

import numpy as np
import pytest

import gatewise as gw
from gatewise.nn import TRUST_SOURCES, SequenceClassifier

GOLDEN = Path(__file__).parents[1] / "golden" / "v1" / "sequence_classifier.gw"


def probe():
    x = np.sin(np.arange(40)[:, None] * 0.4 + [0, np.pi / 2, 0.5])
    faulty = x.copy()
    faulty[10:16] += 4
    faulty[25:, 1] = 0
    return np.stack([x, faulty])


@pytest.mark.parametrize(
    "options",
    [
        *({"trust": trust} for trust in TRUST_SOURCES),
        {"transition": "dense", "changes": False, "gates": ("mix",), "floor": 0.2},
        {"transition": "real", "faults": ("noise",), "validation_fraction": 0},
    ],
)
def test_a_loaded_classifier_is_the_saved_one(waves, tmp_path, options):
    X, y = waves(60)
    saved = SequenceClassifier(width=4, epochs=1, random_state=np.int64(3), **options).fit(X, y * 5)
    settings = saved.get_params()
    gw.save(saved.set_params(width=8), tmp_path / "model.gw")
    loaded = gw.load(tmp_path / "model.gw")
    assert loaded.get_params() == settings
    assert loaded.describe() == saved.describe()
    np.testing.assert_array_equal(loaded.predict_proba(X), saved.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), saved.predict(X))
    np.testing.assert_array_equal(loaded.stream().step(X[0, 0]), saved.stream().step(X[0, 0]))


def test_the_golden_file_gives_its_answers():
    model = gw.load(GOLDEN)
    expected = [[0.00172, 0.99576, 0.00252], [0.97052, 0.00554, 0.02394]]
    np.testing.assert_allclose(model.predict_proba(probe()), expected, atol=1e-4)
    assert model.classes_.tolist() == ["fast", "mid", "slow"]
    assert "Channels: 3 (x, y, z)" in model.describe()


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.weights.pop("head.bias"),
        lambda state: state.weights.update(extra=state.weights["floors"]),
        lambda state: state.weights.update({"innovation.table": np.ones((5, 2), np.float32)}),
        lambda state: state.weights.update({"head.bias": np.full(3, np.nan, np.float32)}),
        lambda state: state.weights.update(floors=np.full(3, 2, np.float32)),
        lambda state: setattr(state.architecture, "depth", 10**12),
        lambda state: setattr(state.architecture, "trust", "blind"),
        lambda state: setattr(state, "scaling", np.ones((2, 4))),
        lambda state: setattr(state, "temperature", 0.0),
        lambda state: state.classes.pop(),
    ],
)
def test_a_file_that_does_not_add_up_is_refused(tmp_path, monkeypatch, damage):
    model = gw.load(GOLDEN)
    state = model.to_state()
    damage(state)
    monkeypatch.setattr(model, "to_state", lambda: state)
    gw.save(model, tmp_path / "damaged.gw")
    with pytest.raises(ValueError, match=r"not a valid \.gw file"):
        gw.load(tmp_path / "damaged.gw")


def test_a_small_file_cannot_ask_for_thousands_of_blocks():
    state = gw.load(GOLDEN).to_state()
    state.architecture.depth = 2000
    with pytest.raises(ValueError, match="depth must be at most"):
        state.network()


def test_one_long_label_does_not_widen_the_others():
    state = gw.load(GOLDEN).to_state()
    state.classes[0] = "x" * 10_000
    assert SequenceClassifier.from_state(state).classes_.nbytes < 100

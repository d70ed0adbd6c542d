import copy
import math
import pickle
import tracemalloc
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import gatewise as gw
from gatewise.nn import TRUST_SOURCES, SequenceClassifier, Tent, TentClassifier, add_fault
from gatewise.nn.holdout import hold_out
from gatewise.nn.training import fit_temperature

NAMES = np.array(["slow", "mid", "fast"])


def small(trust="innovation", **options):
    defaults = {"width": 16, "depth": 2, "epochs": 16, "batch_size": 32, "random_state": 0}
    return SequenceClassifier(trust, **defaults | options)


def struck(X, kind):
    rng = np.random.default_rng(0)
    return np.stack([add_fault(x, kind, random_state=rng) for x in X])


@pytest.fixture(scope="module")
def model(waves):
    X, y = waves(300)
    return small().fit(X, NAMES[y])


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_every_source_learns_and_streams_what_it_predicts(waves, trust):
    fitted, (X, y) = small(trust).fit(*waves(300)), waves(90, seed=1)
    assert fitted.score(X, y) > 0.9
    x = add_fault(add_fault(X[0], "bias", random_state=1), "dead_channel", random_state=0)
    x[[0, 20]], x[30, 1] = np.nan, np.inf
    stream, trust = fitted.stream(), []
    streamed = []
    for frame in x:
        streamed.append(stream.step(frame))
        trust.append(stream.trust)
    prefixes = [x[:end] for end in range(1, len(x) + 1)]
    np.testing.assert_allclose(streamed, fitted.predict_proba(prefixes), atol=1e-4)
    np.testing.assert_allclose(trust, fitted.predict_trust(x[None])[0], atol=1e-4)
    stream.reset()
    np.testing.assert_array_equal([stream.step(frame) for frame in x], streamed)


@pytest.mark.parametrize("transition", ["real", "dense"])
def test_other_architectures_stream_what_they_predict(waves, transition):
    X, y = waves(90)
    fitted = small(transition=transition, changes=False, epochs=2).fit(X, y)
    stream = fitted.stream(math.inf)
    streamed = [stream.step(frame) for frame in X[0]]
    np.testing.assert_allclose(streamed[-1], fitted.predict_proba(X[:1])[0], atol=1e-4)
    assert stream.gates.shape == (3,)


def test_gates_beat_no_gates_under_faults_never_trained_on(model, waves):
    (X, y), ungated = waves(150, steps=150, seed=1), small("none").fit(*waves(300))
    for kind in ("noise", "bias"):
        errors = 1 - model.score(struck(X, kind), NAMES[y])
        assert errors < (1 - ungated.score(struck(X, kind), y)) / 2


def test_training_with_faults_helps_under_them(waves):
    X, y = waves(150, seed=1)
    plain, hardened = (small("none", faults=f, epochs=20).fit(*waves(300)) for f in ((), "noise"))
    assert hardened.score(struck(X, "noise"), y) > plain.score(struck(X, "noise"), y) + 0.1


def test_stream_follows_a_change_in_constant_memory(model, waves):
    X, y = waves(3, steps=2000, seed=1)
    stream = model.stream()
    stream.step(X[0, 0])
    tracemalloc.start()
    for frames, label in zip(X, NAMES[y], strict=True):
        for frame in frames[:-1]:
            stream.step(frame)
        assert model.classes_[stream.step(frames[-1]).argmax()] == label
    grown = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert grown < 20_000


def test_stream_feeds_online_sets(model, waves):
    X, y = waves(400, seed=2)
    sets = gw.OnlineSets(alpha=0.1, classes=model.classes_)
    sets.fit(model.predict_proba(X[:100]), NAMES[y[:100]])
    stream, issued = model.stream(), []
    for x, label in zip(struck(X[100:], "noise"), NAMES[y[100:]], strict=True):
        stream.reset()
        issued.append(sets.predict([stream.step(frame) for frame in x][-1]))
        sets.update(label)
    assert gw.metrics.coverage(issued, NAMES[y[100:]], classes=model.classes_) > 0.85


def test_a_sequence_gets_the_same_answer_in_any_company(model, waves):
    X = [x[: 5 + 7 * i] for i, x in enumerate(waves(6, seed=1)[0])]
    alone = [model.predict_proba([x])[0] for x in X]
    np.testing.assert_allclose(model.predict_proba(X), alone, atol=1e-5)
    assert [len(trust) for trust in model.predict_trust(X)] == [len(x) for x in X]


def test_trains_on_varying_lengths_with_gaps_and_any_units(waves):
    def messy(seed):
        (X, y), rng = waves(300, seed=seed), np.random.default_rng(seed)
        X = X * [1e-9, 1, 1e6] + [0, 1e9, 0]
        X[rng.random(X.shape) < 0.05] = np.nan
        X[::50, 10] = -1e15
        return [x[: rng.integers(25, 49)] for x in X], y

    assert small().fit(*messy(0)).score(*messy(1)) > 0.9


def test_channels_of_data_frames_are_matched_by_name(waves):
    X, y = waves(90)
    frames = [pd.DataFrame(x, columns=["a", "b", "c"]) for x in X]
    fitted = small(epochs=2).fit(frames, y)
    expected = fitted.predict_proba(X[:2])
    shuffled = [frame[["c", "a", "b"]].assign(note="x") for frame in frames[:2]]
    np.testing.assert_array_equal(fitted.predict_proba(shuffled), expected)
    as_polars = [pl.DataFrame(x[:, ::-1], schema=["c", "b", "a"]) for x in X[:2]]
    np.testing.assert_array_equal(fitted.predict_proba(as_polars), expected)
    stream = fitted.stream()
    streamed = [stream.step(row) for row in shuffled[0].to_dict("records")]
    np.testing.assert_allclose(streamed[-1], expected[0], atol=1e-4)
    with pytest.raises(ValueError, match="no channel 'b'"):
        fitted.predict([frames[0][["a", "c"]]])


def test_names_count_in_any_collection_and_in_named_tuples(waves):
    X, y = waves(90)
    frames = {row: pd.DataFrame(x, columns=["a", "b", "c"]) for row, x in enumerate(X)}
    fitted = small(epochs=1).fit(frames.values(), y)
    expected, shuffled = fitted.predict_proba(X[:1]), frames[0][["c", "a", "b"]]
    np.testing.assert_array_equal(fitted.predict_proba([shuffled]), expected)
    stream = fitted.stream()
    streamed = [stream.step(row) for row in shuffled.itertuples()]
    np.testing.assert_allclose(streamed[-1], expected[0], atol=1e-4)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_of_times_is_no_channel(library):
    frame = library.DataFrame({"a": [1.0], "when": [date(2020, 1, 1)]})
    frame = frame.astype({"when": "datetime64[s]"}) if library is pd else frame
    with pytest.raises(ValueError, match="'when' holds times"):
        small().fit([frame, frame], [0, 1])


def test_masked_and_null_values_are_missing(model, waves):
    x = waves(1)[0][0]
    x[0], x[10:20, 1] = np.nan, np.nan
    expected = model.predict_proba([x])[0]
    masked = np.ma.masked_equal(np.nan_to_num(x, nan=-9999), -9999)
    nullable = pd.DataFrame(x).convert_dtypes()
    for given, frames in [(masked, masked), (nullable, nullable.itertuples(index=False))]:
        np.testing.assert_array_equal(model.predict_proba([given])[0], expected)
        stream = model.stream()
        np.testing.assert_allclose([stream.step(f) for f in frames][-1], expected, atol=1e-4)


@pytest.mark.parametrize("idle", [np.nan, 1000.1])
def test_a_channel_that_never_varied_in_training_has_no_say(waves, tmp_path, idle):
    X, y = waves(90)
    woken = X.copy()
    X[..., 2], woken[..., 2] = idle, 1013 + X[..., 2]
    gw.save(small(epochs=2).fit(X, y), tmp_path / "model.gw")
    fitted = gw.load(tmp_path / "model.gw")
    expected, stream = fitted.predict_proba(X), fitted.stream()
    np.testing.assert_allclose(fitted.predict_proba(woken), expected, atol=1e-4)
    np.testing.assert_allclose([stream.step(f) for f in woken[0]][-1], expected[0], atol=1e-4)


def test_follows_scikit_learns_contract(model, waves):
    X, y = waves(300)
    before = torch.get_rng_state()
    again = clone(model).fit(X, NAMES[y])
    assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert cross_val_score(small(epochs=1), X, y, cv=2).shape == (2,)
    with pytest.raises(NotFittedError):
        small().predict(X)


def test_stops_early_and_goes_back_when_validation_worsens(waves):
    (X, y), (X_val, y_val) = waves(90), waves(600, seed=1)
    noisy = np.where(np.arange(90) < 30, (y + np.arange(90) // 3) % 3, y)
    fitted = small(epochs=100, patience=3, learning_rate=0.1).fit(
        X, noisy, X_val=X_val, y_val=y_val
    )
    assert len(fitted.history_) < 100
    assert fitted.score(X_val, y_val) == fitted.history_[-4].validation_accuracy
    assert fitted.temperature_ == fitted.history_[-4].temperature


def test_temperature_recovers_a_known_one_and_is_never_certain():
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((20_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels)[0] == pytest.approx(3, rel=0.03)
    temperature, _ = fit_temperature(np.tile([1.0, 0.0], (19, 1)), np.zeros(19, int))
    assert 1 / (1 + math.exp(-1 / temperature)) == pytest.approx(0.975, abs=1e-3)


def test_validation_keeps_groups_whole_and_every_class_in_training():
    rng, rows = np.random.default_rng(0), np.arange(400)
    assert np.bincount((rows % 4)[hold_out(rows % 4, None, 0.2, rng)]).tolist() == [20] * 4
    labels, groups = np.where(rows < 20, 2, rows % 2), rows // 20
    for _ in range(20):
        held = hold_out(labels, groups, 0.2, rng)
        assert not set(groups[held]) & set(groups[~held])
        assert set(labels[~held]) == {0, 1, 2}
        assert 60 <= held.sum() <= 100


def test_validation_never_takes_a_group_that_is_most_of_the_data():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [800, 100, 100])
    for _ in range(20):
        assert hold_out(np.arange(1000) % 2, groups, 0.2, rng).sum() == 200


def test_too_few_sequences_train_without_validation(waves):
    with pytest.warns(UserWarning, match="without early stopping"):
        assert small(epochs=2).fit(*waves(9)).temperature_ == 1


def test_progress_is_shown_on_request_only(waves, capsys):
    small(epochs=1).fit(*waves(90))
    assert capsys.readouterr() == ("", "")
    small(epochs=1, progress=True).fit(*waves(90))
    assert "validation accuracy" in capsys.readouterr().err


def test_bad_input_is_named_and_loses_nothing(model, waves):
    (X, y), fitted = waves(90), copy.deepcopy(model)
    for call, message in [
        (lambda: fitted.fit(X[..., 0], y), r"X\[..., None\]"),
        (lambda: fitted.fit(0 * X, y), "a channel that varies"),
        (lambda: fitted.fit(X, y[1:]), "y must have one value a row, 90"),
        (lambda: fitted.fit(X, np.zeros(90)), "two classes"),
        (lambda: fitted.fit(X, y + 0.5), "continuous"),
        (lambda: fitted.fit(X, np.where(y, y, np.nan)), "nan"),
        (lambda: fitted.fit(X, y, X_val=X), "together"),
        (lambda: fitted.predict(X[..., :2]), "3 channels"),
        (lambda: fitted.predict([X[0], X[1, :0]]), "sequence 1"),
        (lambda: fitted.predict([[["a", "b", "c"]]]), "numbers"),
        (lambda: fitted.stream(0), "horizon"),
        (lambda: fitted.stream().step([1, 2]), r"shape \(3,\)"),
        (lambda: small(faults=["rain"]).fit(X, y), "'dropout'"),
        (lambda: small(validation_fraction=20).fit(X, y), "validation_fraction"),
        (lambda: small(device="gpu").fit(X, y), "device"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(fitted.predict_proba(X), model.predict_proba(X))


def test_tent_lowers_entropy_through_norms_alone_and_resets(model, waves):
    x = model.pack(0.5 * waves(60, seed=1)[0]).batch(np.arange(60))
    original, tent = copy.deepcopy(model.network_.state_dict()), Tent(model.network_, 0.01)
    answers = [tent(x) for _ in range(10)]
    torch.testing.assert_close(answers[0], model.network_(x).logits)
    first, last = (torch.special.entr(answers[i].softmax(1)).sum() for i in (0, -1))
    assert last < 0.9 * first
    for name, weight in tent.model.state_dict().items():
        assert torch.equal(weight, original[name]) == (".norm." not in name)
    torch.testing.assert_close(model.network_.state_dict(), original, rtol=0, atol=0)
    tent.reset()
    torch.testing.assert_close([tent(x) for _ in range(10)], answers, rtol=0, atol=0)


def test_tent_gives_a_backbones_batch_norm_the_batchs_statistics():
    backbone, x = (
        torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 2)),
        torch.randn(9, 3),
    )
    torch.testing.assert_close(Tent(backbone)(x + 5), Tent(backbone)(x))


def test_tent_for_a_classifier_starts_from_its_answers(model, waves):
    X = 0.5 * waves(100, seed=1)[0]
    tent, plain = TentClassifier(model, 0.01, batch_size=40), model.predict_proba(X)
    adapted = tent.predict_proba(X)
    np.testing.assert_allclose(adapted[:40], plain[:40], atol=1e-5)
    assert adapted[80:].max(1).mean() > plain[80:].max(1).mean()
    tent.reset()
    np.testing.assert_array_equal(tent.predict_proba(X), adapted)
    with torch.inference_mode():
        tent = TentClassifier(model, 0.01, batch_size=40)
        np.testing.assert_array_equal(tent.predict_proba(X), adapted)
        tent.reset()
        np.testing.assert_array_equal(tent.predict_proba(X), adapted)

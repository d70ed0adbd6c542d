import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gatewise as gw

METHODS = ["lac", "aps", "raps"]


def binary(scores):
    """Return rows whose label 0 has these LAC scores."""
    return np.column_stack([1 - np.array(scores), scores]), np.zeros(len(scores), int)


def plain_scores(proba, method):
    if method == "lac":
        return 1 - proba
    above = proba[:, None, :] > proba[:, :, None]
    mass = (above * proba[:, None, :]).sum(axis=2)
    return mass + (method == "raps") * 0.125 * np.maximum(above.sum(axis=2) + 1 - 2, 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("n_classes", [2, 7])
def test_sets_equal_the_plain_definition_ties_included(method, per_class, n_classes):
    rng = np.random.default_rng(0)
    proba = rng.multinomial(16, rng.dirichlet([0.7] * n_classes, 1003)) / 16
    y = rng.multinomial(1, proba).argmax(axis=1)
    scores = plain_scores(proba, method)
    own = scores[np.arange(500), y[:500]]
    pools = [own[y[:500] == k] if per_class else own for k in range(n_classes)]
    limits = [np.sort(pool)[-(-(len(pool) + 1) * 9 // 10) - 1] for pool in pools]
    sets = gw.ConformalSets(0.1, method, per_class=per_class, raps_penalty=0.125)
    sets.fit(proba[:500], y[:500])
    for layout in (proba[500:], np.asfortranarray(proba[500:]), proba[500:].astype(np.float32)):
        np.testing.assert_array_equal(sets.predict(layout), scores[500:] <= limits)


def test_lac_equals_mapie(draw):
    from mapie.classification import SplitConformalClassifier
    from sklearn.linear_model import LogisticRegression

    X, y = draw(1500)
    model = LogisticRegression().fit(X[:500], y[:500])
    theirs = SplitConformalClassifier(model, 0.9).conformalize(X[500:1000], y[500:1000])
    ours = gw.ConformalSets(0.1).fit(model.predict_proba(X[500:1000]), y[500:1000])
    expected = theirs.predict_set(X[1000:])[1][:, :, 0]
    np.testing.assert_array_equal(ours.predict(model.predict_proba(X[1000:])), expected)


def test_the_threshold_of_99_scores_is_the_90th():
    assert gw.ConformalSets().fit(*binary(np.arange(1, 100) / 128)).threshold_ == 90 / 128


def test_too_few_rows_give_full_sets_and_say_how_many_it_takes():
    with pytest.warns(UserWarning, match="needs 9 calibration rows"):
        sets = gw.ConformalSets().fit(*binary([0.1] * 5))
    assert sets.predict([[1.0, 0.0]]).all()


@pytest.mark.parametrize("weights", [None, 0.001])
def test_a_tied_score_is_in_the_set(weights):
    sets = gw.ConformalSets().fit(*binary([0.3] * 20), weights=weights)
    assert sets.predict(binary([0.3])[0], weights=weights).tolist() == [[True, False]]


@pytest.mark.parametrize("method", ["aps", "raps"])
@pytest.mark.parametrize("accuracy", [0.7, 0.95])
def test_one_hot_probabilities_are_covered(method, accuracy):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=4000)
    proba = np.eye(4)[np.where(rng.random(4000) < accuracy, y, (y + 1) % 4)]
    sets = gw.ConformalSets(method=method).fit(proba[:2000], y[:2000]).predict(proba[2000:])
    assert gw.metrics.coverage(sets, y[2000:]) >= 0.9


def test_an_absent_class_keeps_its_column(draw):
    proba, y = draw(200, 3)
    y[y == 1] = 0
    assert gw.ConformalSets().fit(proba, y).predict(proba).shape == (200, 3)
    with pytest.warns(UserWarning, match="of class 1, and there are 0"):
        assert gw.ConformalSets(per_class=True).fit(proba, y).predict(proba)[:, 1].all()


@pytest.mark.parametrize("classes", [[1, 2, 3, 4], ["z", "NA", "b", "07"], [0.5, 1.5, -1.0, 9.0]])
def test_named_classes_give_the_same_sets(draw, reloaded, classes):
    proba, y = draw(200)
    expected, named = gw.ConformalSets().fit(proba, y).predict(proba), np.array(classes)[y]
    for sets in (
        gw.ConformalSets(classes=classes).fit(proba, named),
        reloaded(gw.ConformalSets().fit(proba, named.tolist(), classes=np.array(classes))),
    ):
        assert sets.classes_.tolist() == classes
        np.testing.assert_array_equal(sets.predict(proba), expected)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint64, float, str, object])
def test_labels_of_any_type(draw, dtype):
    proba, y = draw(50, 2)
    expected = gw.ConformalSets().fit(proba, y).threshold_
    assert gw.ConformalSets().fit(proba, y.astype(dtype)).threshold_ == expected


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("labels", [list("abcd"), range(4)])
def test_frames_are_matched_by_name(draw, reloaded, frame, labels):
    proba, y = draw(200)
    table = frame(dict(zip("abcd", proba.T, strict=True)))
    sets = reloaded(gw.ConformalSets().fit(table, np.array(labels)[y]))
    expected = gw.ConformalSets().fit(proba, y).predict(proba)
    np.testing.assert_array_equal(sets.predict(table[list("dbac")]), expected)
    with pytest.raises(ValueError, match="no column 'c'"):
        sets.predict(table[list("abd")])


def test_rounded_probabilities_are_accepted(draw):
    proba, y = draw(200, 1000, 0.05)
    for rounded in (proba.astype(np.float16), proba.round(4), proba * 1.00002):
        assert gw.metrics.coverage(gw.ConformalSets().fit(rounded, y).predict(rounded), y) >= 0.9


@pytest.mark.parametrize("row", [0, 30, 31, 32, 66])
@pytest.mark.parametrize(
    ("values", "message"),
    [([2.0, -1.0], "logits"), ([0.0, -np.inf], "logits"), ([0.25, 0.25], "sums to 0.5")],
)
def test_rows_that_are_not_probabilities_are_refused(draw, row, values, message):
    proba, y = draw(67, 2)
    sets = gw.ConformalSets().fit(proba, y)
    proba[row] = values
    for call in (lambda: sets.fit(proba, y), lambda: sets.predict(proba)):
        with pytest.raises(ValueError, match=f"row {row} of proba .*{message}"):
            call()


@pytest.mark.parametrize("method", METHODS)
def test_a_missing_row_is_an_error_in_fit_and_a_full_set_in_predict(draw, method):
    proba, y = draw(40_000)
    sets = gw.ConformalSets(method=method).fit(proba, y)
    expected = sets.predict(proba)
    proba[39_000, 1], expected[39_000] = np.nan, True
    np.testing.assert_array_equal(sets.predict(proba), expected)
    with pytest.raises(ValueError, match="row 39000 of proba has a missing"):
        sets.fit(proba, y)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "raps", "randomized": True, "per_class": True}]
)
def test_a_row_gets_one_set_alone_in_a_batch_and_after_loading(draw, reloaded, settings):
    proba, y = draw(600)
    extras = {"by": np.array(["a", "b"])[np.arange(600) % 2], "weights": 1 + proba[:, 0]}
    sets = gw.ConformalSets(**settings).fit(proba, y, **extras)
    extras["ids"] = np.array([f"row {i}" for i in range(600)])
    together, loaded = sets.predict(proba, **extras), reloaded(sets)
    for i in range(0, 600, 10):
        alone = loaded.predict(proba[[i]], **{name: rows[[i]] for name, rows in extras.items()})
        np.testing.assert_array_equal(alone[0], together[i])
    assert loaded.describe() == sets.describe()


def test_randomisation_follows_the_id_and_not_the_content(draw):
    sets = gw.ConformalSets(method="aps", randomized=True).fit(*draw(500))
    same = np.tile([0.8, 0.18, 0.01, 0.01], (100, 1))
    assert len(np.unique(sets.predict(same, ids=range(100)), axis=0)) > 1
    assert len(np.unique(sets.predict(same, ids=["x"] * 100), axis=0)) == 1
    with pytest.raises(ValueError, match="ids must name each row"):
        sets.predict(same)


@pytest.mark.parametrize("weights", [None, 1.0])
def test_an_unseen_group_gets_the_full_set(draw, weights):
    sets = gw.ConformalSets().fit(*draw(100), by=["a"] * 100, weights=weights)
    found = sets.predict([[1.0, 0, 0, 0]] * 3, by=["a", "b", None], weights=weights)
    assert found.sum(axis=1).tolist() == [1, 4, 4]


def test_equal_weights_and_a_common_factor_change_nothing(draw):
    proba, y = draw(999)

    def predict(weights, **settings):
        sets = gw.ConformalSets(**settings).fit(proba, y, weights=weights)
        return sets.predict(proba, weights=weights)

    np.testing.assert_array_equal(predict(0.001), predict(None))
    uneven = np.exp(4 * proba[:, 0])
    for settings in ({}, {"weight_clip": 2, "weight_mix": 0.3, "weight_offset": True}):
        np.testing.assert_array_equal(
            predict(uneven, **settings), predict(uneven / 1e3, **settings)
        )


@pytest.mark.parametrize(
    ("settings", "own_weight", "expected"),
    [
        ({}, 1, 91),
        ({}, 50, np.inf),
        ({"weight_clip": 5}, 50, 95),
        ({"weight_mix": 0.5}, 5, 93),
        ({"weight_mix": 1}, 50, 91),
        ({"weight_offset": True}, 1, 92),
    ],
)
def test_the_test_weight_and_the_stabilisers(settings, own_weight, expected):
    sets = gw.ConformalSets(**settings).fit(*binary(np.arange(1, 101) / 128), weights=1)
    members = sets.predict(binary(np.arange(1, 129) / 128)[0], weights=own_weight)
    assert members[:, 0].sum() == min(expected, 128)
    assert sets.effective_size_ == 100


def test_weights_need_no_pairwise_matrix(draw):
    proba, y = draw(100_000, 2)
    sets = gw.ConformalSets().fit(proba, y, weights=1 + y)
    tracemalloc.start()
    sets.predict(proba, weights=1 + y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"alpha": 90}, {}, "alpha must be between 0 and 1"),
        ({"method": "top"}, {}, "method must be one of"),
        ({"randomized": True}, {}, "needs method 'aps'"),
        ({"weight_clip": 5}, {}, "need weights"),
        ({"classes": [1, 1]}, {}, "distinct"),
        ({"classes": [0, 1, 2]}, {}, "each of 3 classes; got 2"),
        ({}, {"y": [0] * 19 + [-1]}, "got -1 at row 19"),
        ({}, {"y": [0] * 19 + [None]}, "got None at row 19"),
        ({}, {"y": ["cat"] * 20}, "classes="),
        ({}, {"weights": [1] * 19 + [np.nan]}, "weights must be from 0 .* row 19"),
        ({}, {"by": ["a"] * 19 + [np.nan]}, "by must hold"),
        ({}, {"proba": [0.5] * 20}, "a column for each"),
    ],
)
def test_bad_input_to_fit(settings, arguments, message):
    good = dict(zip(("proba", "y"), binary([0.2] * 20), strict=True))
    with pytest.raises(ValueError, match=message):
        gw.ConformalSets(**settings).fit(**good | arguments)


def test_predict_asks_for_what_fit_had(draw):
    proba, y = draw(50)
    with pytest.raises(ValueError, match="Call fit"):
        gw.ConformalSets().predict(proba)
    for name in ("by", "weights"):
        with pytest.raises(ValueError, match=f"{name} must be given to both"):
            gw.ConformalSets().fit(proba, y, **{name: np.ones(50)}).predict(proba)


def test_a_name_in_the_place_of_another_class_is_refused(draw):
    proba, y = draw(50, 3)
    classes = np.array(["cat", "dog", "owl"])
    frame = pd.DataFrame(proba, columns=["owl", "dog", "Cat"])
    sets = gw.ConformalSets(classes=classes).fit(proba, classes[y])
    stream = gw.OnlineSets(classes=classes).fit(proba, classes[y])
    for call in (sets.predict, lambda X: sets.fit(X, classes[y]), stream.predict):
        with pytest.raises(ValueError, match="'owl' in the place of class 'cat'"):
            call(frame.iloc[0] if call == stream.predict else frame)


def test_a_gap_in_a_nullable_frame_gives_the_full_set(draw):
    sets = gw.ConformalSets().fit(*draw(500, 2))
    frame = pd.DataFrame([[0.99, 0.01], [None, 0.5]], dtype="Float64")
    assert sets.predict(frame).tolist() == [[True, False], [True, True]]


def test_keep_top_adds_only_the_likeliest_class_even_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    proba = rng.dirichlet([0.02] * 4, size=2000)
    y = rng.multinomial(1, proba).argmax(axis=1)
    plain = gw.ConformalSets().fit(proba[:1000], y[:1000]).predict(proba[1000:])
    gw.save(gw.ConformalSets(keep_top=True).fit(proba[:1000], y[:1000]), tmp_path / "sets.gw")
    top = np.eye(4, dtype=bool)[proba[1000:].argmax(axis=1)]
    assert not plain.any(axis=1).all()
    np.testing.assert_array_equal(gw.load(tmp_path / "sets.gw").predict(proba[1000:]), plain | top)

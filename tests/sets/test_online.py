import copy
import pickle
import tracemalloc
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gatewise as gw
from gatewise.stats.quantile import conformal_quantile

SETTINGS = [
    {},
    {"feedback": False, "decay": 0.02},
    {"per_class": True, "decay": 0.01},
    {"method": "raps", "randomized": True},
]


@pytest.fixture
def log(draw):
    """Rows with uneven delays and weights, and some without a label or probabilities."""
    proba, y = draw(700)
    rng = np.random.default_rng(1)
    proba[::97] = np.nan
    return {
        "proba": proba,
        "y": np.where(rng.random(700) < 0.1, None, y),
        "delay": rng.integers(60, size=700),
        "weights": rng.uniform(0.5, 2, 700),
        "label_weights": rng.choice([0, 0.1, 1], 700),
        "ids": np.array([f"row {i}" for i in range(700)]),
    }


def loop(stream, log, between=lambda t, stream: stream):
    sets, due = [], defaultdict(list)
    for t, p in enumerate(log["proba"]):
        stream = between(t, stream)
        sets.append(stream.predict(p, id=log["ids"][t], weight=log["weights"][t]))
        due[t + log["delay"][t]].append(t)
        for i in due.pop(t, []):
            weight = 0 if log["y"][i] is None else log["label_weights"][i]
            stream.update(log["y"][i], id=log["ids"][i], label_weight=weight)
    return np.array(sets), stream


@pytest.mark.parametrize("step", [0, 0.03])
def test_equals_sorting_the_window_and_moving_the_level(draw, step):
    (old, labels), (proba, y) = draw(30), draw(1500)
    stream = gw.OnlineSets(window=50, feedback=bool(step)).fit(old, labels)
    scores, level = list(1 - old[np.arange(30), labels]), 0.1
    for p, label in zip(proba, y, strict=True):
        assert stream.level_ == pytest.approx(level)
        expected = 1 - p <= conformal_quantile(np.array(scores[-50:]), level)
        np.testing.assert_array_equal(stream.predict(p), expected)
        stream.update(label)
        scores.append(1 - p[label])
        level += step * (0.1 - (not expected[label]))


@pytest.mark.parametrize("settings", SETTINGS)
def test_replay_equals_the_loop_whole_or_in_saved_pieces(draw, log, reloaded, settings):
    start = gw.OnlineSets(window=64, **settings).fit(*draw(100))
    expected, stepped = loop(copy.deepcopy(start), log)
    whole = copy.deepcopy(start)
    np.testing.assert_array_equal(whole.replay(**log), expected)
    assert whole.level_ == pytest.approx(stepped.level_)
    assert [*map(whole.is_pending, log["ids"])] == [*map(stepped.is_pending, log["ids"])]
    for rows in np.split(np.arange(700), [0, 1, 250, 260]):
        start = reloaded(start)
        piece = start.replay(**{name: column[rows] for name, column in log.items()})
        np.testing.assert_array_equal(piece, expected[rows])


@pytest.mark.parametrize("delay", [0, 1, 40])
def test_replay_equals_the_loop_without_ids(draw, delay):
    held, (proba, y) = draw(100), draw(500)
    stepped, replayed = gw.OnlineSets().fit(*held), gw.OnlineSets().fit(*held)
    for t, members in enumerate(replayed.replay(proba, y, delay)):
        np.testing.assert_array_equal(stepped.predict(proba[t]), members)
        if t >= delay:
            stepped.update(y[t - delay])
    assert replayed.n_pending_ == stepped.n_pending_ == delay
    assert replayed.level_ == stepped.level_


@pytest.mark.parametrize("settings", SETTINGS)
def test_saving_in_mid_stream_changes_nothing(draw, log, reloaded, settings):
    start = gw.OnlineSets(window=64, **settings).fit(*draw(100))
    expected, _ = loop(pickle.loads(pickle.dumps(start)), log)
    found, _ = loop(start, log, lambda t, stream: stream if t % 111 else reloaded(stream))
    np.testing.assert_array_equal(found, expected)


def test_a_late_label_is_judged_by_the_set_as_issued():
    stream = gw.OnlineSets().fit([[0.9, 0.1]] * 20, [0] * 20)
    assert not stream.predict([0.6, 0.4], id="late")[0]
    stream.replay([[0.5, 0.5]] * 50, [0] * 50)
    assert stream.predict([0.6, 0.4])[0]
    before = stream.to_state().surplus
    stream.update(0, id="late")
    assert stream.to_state().surplus == pytest.approx(before - 0.9)


def test_the_step_follows_the_delay_and_the_gaps(draw):
    held, (proba, y) = draw(100), draw(100_000)
    late, rare = gw.OnlineSets().fit(*held), gw.OnlineSets().fit(*held)
    late.replay(proba[:3000], y[:3000], 100)
    rare.replay(proba, y, label_weights=np.arange(len(y)) % 101 == 0)
    assert (late.step_, rare.step_) == pytest.approx((0.03 / 11, 0.03 / 2), rel=0.01)


def test_rows_that_never_get_a_label_take_bounded_memory(draw):
    stream, p = gw.OnlineSets(max_pending=100).fit(*draw(50)), np.full(4, 0.25)
    tracemalloc.start()
    for i in range(10_000):
        stream.predict(p, id=f"row {i}")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 200_000
    assert stream.n_pending_ == 100
    assert stream.is_pending("row 9900")
    with pytest.raises(ValueError, match="more than 100 rows"):
        stream.update(0, id="row 9899")


def test_labels_without_ids_stay_paired_after_rows_expire(draw):
    stream = gw.OnlineSets(max_pending=2).fit(*draw(50, 2))
    for p in (0.125, 0.25, 0.375):
        stream.predict([1 - p, p])
    with pytest.warns(UserWarning, match="expired"):
        stream.update(1)
    stream.update(0)
    stream.update(1)
    assert stream.to_state().buffers[0].scores[50:].tolist() == [0.25, 0.625]


def test_rows_without_probabilities_get_the_full_set_and_teach_nothing(draw):
    stream = gw.OnlineSets().fit(*draw(50))
    assert stream.replay(np.full((500, 4), np.nan), [0] * 500).all()
    assert stream.level_ == 0.1


def test_a_stream_can_start_from_nothing(draw):
    proba, y = draw(3000)
    sets = gw.OnlineSets().fit(proba[:0], y[:0]).replay(proba, y)
    assert sets[0].all()
    assert gw.metrics.coverage(sets, y) == pytest.approx(0.9, abs=0.005)


def test_a_row_may_be_a_mapping_a_series_or_a_strided_view(draw):
    proba, y = draw(200, 2)
    stream = gw.OnlineSets(classes=["no", "yes"]).fit(proba, np.array(["no", "yes"])[y])
    named = {"yes": 0.99, "no": 0.01}
    strided = np.array([0.01, 7, 0.99])[::2]
    for p in (named, pd.Series(named), pd.DataFrame([named]), strided, np.float32([[0.01, 0.99]])):
        assert stream.predict(p).tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.predict([3.0, -2.0]), "logits"),
        (lambda s: s.predict([0.2, 0.3, 0.5]), "one row of 2"),
        (lambda s: s.predict([0.5, 0.5], id="a"), "still waits"),
        (lambda s: s.predict([0.5, 0.5], id=1.5), "text or a whole number"),
        (lambda s: s.predict([0.5, 0.5], weight=-1), "weight must be"),
        (lambda s: s.update(-1, id="a"), "label must be one of the classes"),
        (lambda s: s.update(0, id="b"), "must name a pending row"),
        (lambda s: s.update(0, id="a", label_weight=20), "label_weight must be"),
        (lambda s: s.replay([[0.5, 0.5], [0.2, 0.2]], [0, 0]), "row 1 of proba sums"),
        (lambda s: s.replay([[0.5, 0.5]] * 2, [0, 2]), "got 2 at row 1"),
        (lambda s: s.replay([[0.5, 0.5]] * 2, [0, 0], ids=["b", "a"]), "still waits"),
        (lambda s: s.replay([[0.5, 0.5]] * 2, [0, 0], ids=["b", "b"]), "'b' again"),
        (lambda s: s.replay([[0.5, 0.5]], [0], delay=-1), "delay"),
        (lambda s: s.replay([[0.5, 0.5]], [0], delay=0.5), "whole rows"),
        (lambda s: s.replay([[0.5, 0.5]], [0], delay=10**6), "max_pending"),
    ],
)
def test_bad_input_changes_nothing(draw, call, message):
    stream = gw.OnlineSets().fit(*draw(50, 2))
    stream.predict([0.5, 0.5], id="a")
    before = repr(stream.to_state())
    with pytest.raises((ValueError, TypeError), match=message):
        call(stream)
    assert repr(stream.to_state()) == before


def test_a_label_counts_once(draw):
    stream = gw.OnlineSets().fit(*draw(50, 2))
    stream.predict([0.5, 0.5], id="a")
    stream.update(0)
    for row_id, message in (("a", "has its label already"), (None, "No row waits")):
        with pytest.raises(ValueError, match=message):
            stream.update(0, id=row_id)


def test_settings_that_keep_too_few_rows_warn(draw):
    for settings, n_rows in (({"window": 5}, 50), ({"decay": 0.2}, 50), ({}, 5)):
        with pytest.warns(UserWarning, match="needs 9 rows"):
            gw.OnlineSets(**settings).fit(*draw(n_rows))


def test_threads_may_share_a_stream(draw):
    stream, (proba, y) = gw.OnlineSets(window=5000).fit(*draw(10)), draw(4000)

    def serve(rows):
        for i in rows:
            stream.predict(proba[i], id=i)
            stream.update(y[i], id=i)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, np.split(np.arange(4000), 4)))
    held = stream.to_state().buffers[0].scores[10:]
    np.testing.assert_array_equal(np.sort(held), np.sort(1 - proba[np.arange(4000), y]))


def test_an_unknown_label_among_missing_ones_is_not_taken_for_missing(draw):
    proba, y = draw(50)
    with pytest.raises(ValueError, match="y must hold one of the classes .* at row 0"):
        gw.OnlineSets().fit(proba, y).replay(proba[:2], [np.int64(7), None])


def test_a_row_may_name_the_classes_when_the_columns_had_a_prefix(draw):
    proba, y = draw(500, 2)
    frame, labels = pd.DataFrame(proba, columns=["p_cat", "p_dog"]), np.array(["cat", "dog"])[y]
    stream = gw.OnlineSets(classes=["cat", "dog"]).fit(frame, labels)
    for row in ({"dog": 0.99, "cat": 0.01}, {"p_dog": 0.99, "p_cat": 0.01}):
        assert stream.predict(row).tolist() == [False, True]

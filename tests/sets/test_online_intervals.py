"""Intervals on a stream: the long-run bound, late labels and the stored state."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import gatewise as gw
from gatewise.core.errors import InputError

GOLDEN = Path(__file__).parents[1] / "golden" / "v2" / "online_intervals.gw"
ZEROS, ERRORS = np.zeros(19), np.arange(1.0, 20.0)


def misses(intervals, y):
    return (y < intervals[:, 0]) | (y > intervals[:, 1])


@pytest.mark.parametrize("delay", [0, 20])
@pytest.mark.parametrize(
    "spread",
    [lambda t: 1 + 30 * (t // 700 % 2), lambda t: np.exp(t / 300), lambda t: np.exp(-t / 300)],
    ids=["jumps", "growth", "decline"],
)
def test_the_bound_holds_after_every_row_of_a_drift(spread, delay):
    t = np.arange(20_000)
    y = np.random.default_rng(0).normal(0, spread(t))
    found = gw.OnlineIntervals().fit(ZEROS, ERRORS).replay(0 * t, y, delay)
    surplus = np.cumsum(0.1 - misses(found, y))
    assert np.abs(surplus).max() <= (1 + delay / 10) / 0.02 + delay + 1


def test_the_bound_holds_against_values_chosen_to_miss():
    stream, n_misses = gw.OnlineIntervals().fit(ZEROS, ERRORS), 0
    for n_rows in range(1, 501):
        upper = stream.predict(0)[1]
        n_misses += upper < 1e100 / 2
        stream.update(upper + 1 if upper < 1e100 / 2 else 0)
        assert n_misses <= 0.1 * n_rows + 1 / 0.02 + 1
    assert n_misses > 50


def test_a_burst_of_misses_widens_the_intervals_and_leaves_them_finite():
    stream = gw.OnlineIntervals().fit(np.zeros(99), np.arange(99))
    y = 200 * 2.0 ** np.arange(10)
    found = stream.replay(np.zeros(10), y)
    assert misses(found, y).all()
    assert stream.level_ < 0
    assert y[-1] < stream.predict(0)[1] < np.inf


def test_each_group_keeps_its_own_coverage():
    rng = np.random.default_rng(0)
    by = rng.choice(["calm", "wild"], 20_000, p=[0.7, 0.3])
    y = rng.normal(0, np.where(by == "wild", np.linspace(1, 50, len(by)), 1))
    stream = gw.OnlineIntervals().fit(np.zeros(100), y[:100], by=by[:100])
    missed = misses(stream.replay(0 * y, y, by=by), y)
    for group in stream.groups_:
        assert abs(missed[by == group].mean() - 0.1) <= (1 / 0.02 + 1) / (by == group).sum()
    assert stream.level_.shape == (2,)


def test_label_weights_undo_a_biased_choice_of_labels():
    rng = np.random.default_rng(0)
    hard = rng.random(40_000) < 0.5
    y, chance = rng.normal(0, np.where(hard, 5, 1)), np.where(hard, 1, 0.2)
    seen = np.where(rng.random(len(y)) < chance, y, np.nan)
    rates = []
    for label_weights in (1.0, 0.2 / chance):
        stream = gw.OnlineIntervals().fit(ZEROS, ERRORS)
        rates.append(misses(stream.replay(0 * y, seen, label_weights=label_weights), y).mean())
    assert rates[0] < 0.07
    assert rates[1] == pytest.approx(0.1, abs=0.005)


def test_without_feedback_it_is_the_batch_method_on_a_window():
    rng = np.random.default_rng(0)
    bands, y = np.sort(rng.normal(size=(150, 2))), rng.normal(size=150)
    columns = {"scale": rng.uniform(1, 2, 150), "weights": rng.uniform(1, 2, 150)}

    def rows(*span):
        return {name: column[slice(*span)] for name, column in columns.items()}

    stream = gw.OnlineIntervals(window=50, feedback=False).fit(bands[:60], y[:60], **rows(60))
    for t, found in enumerate(stream.replay(bands[60:], y[60:], **rows(60, 150)), 60):
        batch = gw.ConformalIntervals().fit(bands[t - 50 : t], y[t - 50 : t], **rows(t - 50, t))
        np.testing.assert_array_equal([found], batch.predict(bands[t : t + 1], **rows(t, t + 1)))


def test_a_replay_in_saved_pieces_equals_the_loop(reloaded):
    rng = np.random.default_rng(0)
    prediction, y = rng.normal(size=(2, 300))
    scale, by, delay = rng.uniform(1, 2, 300), rng.integers(2, size=300), rng.integers(40, size=300)
    fitted = gw.OnlineIntervals(window=40, decay=0.01).fit(prediction, y, scale=scale, by=by)
    prediction[7], y[11], by[13] = np.nan, np.nan, 5
    stream, expected = reloaded(fitted), []
    for t in range(300):
        expected.append(stream.predict(prediction[t], t, scale=scale[t], by=by[t]))
        for row in np.flatnonzero(np.arange(300) + delay == t):
            stream.update(y[row], row, label_weight=float(row != 11))
    for rows in np.split(np.arange(300), [10, 170]):
        found = fitted.replay(
            prediction[rows], y[rows], delay[rows], scale=scale[rows], by=by[rows]
        )
        np.testing.assert_array_equal(found, np.array(expected)[rows])
        fitted = reloaded(fitted)
    assert np.isinf(expected).all(axis=1).nonzero()[0].tolist() == [7, 13]
    assert fitted.n_pending_ == stream.n_pending_ > 0


def test_a_stream_may_start_with_no_rows():
    found = gw.OnlineIntervals(feedback=False).fit([], []).replay(ZEROS, ERRORS)
    assert np.isinf(found[:, 1]).tolist() == [True] * 9 + [False] * 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda stream: stream.predict([1, 2]), "prediction must be one number"),
        (lambda stream: stream.predict(1, id="a"), "id must be new"),
        (lambda stream: stream.predict(1, scale=2), "scale must be given to both"),
        (lambda stream: stream.predict(1, by="x"), "by must be given to both"),
        (lambda stream: stream.update(np.nan, id="a"), "y must be a finite number"),
        (lambda stream: stream.update([1, 2], id="a"), "y must have one value"),
        (lambda stream: stream.update(1, id="b"), "id must name a pending row"),
        (lambda stream: stream.replay([1, 2], [1, np.inf]), "got inf at row 1"),
        (lambda stream: stream.replay([1], [1], delay=-1), "delay"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    stream = gw.OnlineIntervals().fit(ZEROS, ERRORS)
    stream.predict(0, id="a")
    before = pickle.dumps(stream)
    with pytest.raises(InputError, match=message):
        call(stream)
    assert pickle.dumps(stream) == before


def test_a_label_for_an_expired_row_is_dropped_with_a_warning():
    stream = clone(gw.OnlineIntervals(max_pending=1)).fit(ZEROS, ERRORS)
    stream.predict(0), stream.predict(100)
    with pytest.warns(UserWarning, match="expired"):
        stream.update(0)
    stream.update(103)
    assert stream.to_state().buffers[0].scores[-2:].tolist() == [19, 3]
    assert "2 intervals issued; 0 rows wait for a label, and 1 expired" in stream.describe()


def test_the_golden_file_goes_on():
    """It had the errors 1 to 19; then came row "a7" at 100, and one at 50 whose 52.5 is late."""
    stream = gw.load(GOLDEN)
    stream.update(130, id="a7")
    assert stream.to_state().surplus == pytest.approx([-0.9])
    np.testing.assert_allclose(stream.replay([0], [None]), [[-30, 30]])
    assert stream.n_pending_ == 0
    assert stream.to_state().buffers[0].scores[-2:].tolist() == [30, 2.5]


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("pending", "inputs", np.array([[0.0, 0, 1, 1]] * 2)),
        ("pending", "inputs", np.zeros((2, 4))),
        ("pending", "thresholds", np.zeros((2, 2))),
        ("late_labels", "label", np.array([np.nan])),
    ],
)
def test_an_impossible_state_is_refused(reloaded, part, field, value):
    stream = gw.load(GOLDEN)
    state = stream.to_state()
    setattr(getattr(state, part), field, value)
    stream.to_state = lambda: state
    with pytest.raises(ValueError, match=r"not a valid \.gw file"):
        reloaded(stream)

import gc
import weakref

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewise.runtime import threads
from gatewise.runtime.programs.choice import Chooser
from gatewise.runtime.programs.composite import warp
from gatewise.runtime.programs.pair import N_CUES, TreePair, with_cues
from gatewise.runtime.programs.trees import Trees
from gatewise.training.importing.drafts import Draft, Rule
from gatewise.training.importing.nodes import widen_float32

KERNELS = ["walk", "sweep"]
VALUES = np.array([-np.inf, -1.0, -0.0, 0.0, 0.5, 1.0, np.inf, np.nan])


def random_trees(rng, n_features, n_trees, n_outputs, width, n_splits=14):
    """Trees whose branches meet again, and which share splits and leaves with one another."""
    later = np.arange(n_splits)[:, None] + rng.integers(1, 4, (n_splits, 2))
    leaves = ~rng.integers(30, size=(n_splits, 2))
    return Trees(
        n_features,
        rng.integers(n_features, size=n_splits, dtype=np.int32),
        rng.choice(VALUES[:-1], n_splits),
        rng.random(n_splits) < 0.5,
        np.where((later < n_splits) & (rng.random(later.shape) < 0.9), later, leaves).astype("i4"),
        rng.integers(-3, n_splits, n_trees, dtype=np.int32),
        rng.integers(n_outputs - width + 1, size=n_trees, dtype=np.int32),
        rng.normal(size=(30, width)),
        rng.normal(size=n_outputs),
        divisor=3.0,
    )


def plain(trees, matrix):
    sums = np.tile(trees.base, (len(matrix), 1))
    for row, total in zip(matrix, sums, strict=True):
        for at, output in zip(trees.roots, trees.outputs, strict=True):
            while at >= 0:
                value = row[trees.feature[at]]
                left = trees.missing_left[at] if np.isnan(value) else value <= trees.threshold[at]
                at = trees.children[at, int(not left)]
            total[output : output + trees.leaves.shape[1]] += trees.leaves[~at]
    return sums / trees.divisor


def grown_tree(rng, n_leaves, thresholds, width=1):
    """One true tree, grown by splitting random leaves. `thresholds` has a column a feature."""
    children, ends = np.empty((n_leaves - 1, 2), np.int32), [(0, 0), (0, 1)]
    for split in range(1, n_leaves - 1):
        children[ends.pop(rng.integers(len(ends)))] = split
        ends += [(split, 0), (split, 1)]
    children[tuple(np.transpose(ends))] = ~np.arange(n_leaves)
    feature = rng.integers(thresholds.shape[1], size=n_leaves - 1, dtype=np.int32)
    threshold = thresholds[rng.integers(len(thresholds), size=n_leaves - 1), feature]
    tests, one = (feature, threshold, rng.random(n_leaves - 1) < 0.5), np.zeros(1, np.int32)
    leaves = rng.normal(size=(n_leaves, width))
    return Trees(thresholds.shape[1], *tests, children, one, one, leaves, np.zeros(width))


def force(kernel, monkeypatch):
    def choose(chooser, n_rows):
        assert kernel == "walk" or chooser.sweep is not None
        return None if kernel == "walk" else chooser.sweep

    monkeypatch.setattr(Chooser, "choose", choose)


def assert_both_kernels_are_plain(trees, matrix):
    expected = plain(trees, matrix)
    for kernel in KERNELS:
        with pytest.MonkeyPatch.context() as monkeypatch:
            force(kernel, monkeypatch)
            assert trees.raw(matrix).tobytes() == expected.tobytes(), kernel


@given(
    st.integers(0, 999),
    st.sampled_from([0, 1, 15, 16, 17, 31, 33, 511, 512, 513, 1030]),
    st.integers(0, 20),
    st.sampled_from([(1, 1), (3, 1), (2, 2), (4, 4), (9, 9)]),
    st.sampled_from([1, 4]),
)
def test_the_kernels_equal_a_plain_walk_to_the_bit(seed, n_rows, n_trees, outputs, n_features):
    rng = np.random.default_rng(seed)
    trees = random_trees(rng, n_features, n_trees, *outputs)
    assert_both_kernels_are_plain(trees, rng.choice(VALUES, (n_rows, n_features)))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("n_leaves", [2, 63, 256, 257, 5000])
def test_more_leaves_and_thresholds_than_a_byte_holds(n_leaves, width):
    rng = np.random.default_rng(n_leaves)
    matrix = rng.normal(size=(600, 12)) * 10.0 ** rng.integers(-9, 9, 12)
    matrix[:, 0] = np.exp(60 * rng.normal(size=600))  # most of these share one bucket
    trees = grown_tree(rng, n_leaves, matrix, width)
    matrix = np.where(rng.random(matrix.shape) < 0.05, rng.choice(VALUES, matrix.shape), matrix)
    assert_both_kernels_are_plain(trees, np.asfortranarray(matrix))


@given(st.integers(0, 999), st.integers(0, 70), st.booleans(), st.booleans())
def test_a_split_on_a_set_is_one_split_to_the_sweep(seed, n_edges, lowest_right, missing_right):
    rng = np.random.default_rng(seed)
    stump = grown_tree(rng, 2, np.zeros((1, 1)))
    edges = np.sort(rng.choice(99, n_edges, replace=False)).astype(float)
    rule = Rule(tuple(edges), lowest_right, missing_right)
    trees, values = Draft(stump, {0: rule}).finish(), np.r_[VALUES, np.arange(0, 99, 0.5)]
    expected = stump.leaves[rule.goes_right(values).astype(int)]
    np.testing.assert_array_equal(plain(trees, values[:, None]), expected)
    assert_both_kernels_are_plain(trees, values[:, None])
    assert len(trees.chooser.sweep.layouts[0].splits) == 1


@pytest.mark.parametrize("depth", [1, 2, 6, 8, 9])
def test_oblivious_trees_skip_the_sweep_of_their_splits(depth):
    rng, level = np.random.default_rng(depth), np.repeat(np.arange(depth), 2 ** np.arange(depth))
    below = np.arange(1, 2 * len(level) + 1, dtype=np.int32).reshape(-1, 2)
    children = np.where(below < len(level), below, ~(below - len(level)))
    tests = level.astype(np.int32), rng.normal(size=depth)[level], level % 2 == 0
    one, leaves = np.zeros(1, np.int32), rng.normal(size=(2**depth, 1))
    trees = Trees(depth, *tests, children, one, one, leaves, np.zeros(1))
    assert_both_kernels_are_plain(trees, rng.choice(VALUES, (600, depth)))
    assert trees.chooser.sweep.layouts[0].trees["levels"] == (depth if depth <= 8 else 0)


def test_trees_that_would_unroll_without_bound_are_walked():
    rng = np.random.default_rng(0)
    trees = random_trees(rng, 4, 9, 1, 1, n_splits=3000)
    assert trees.chooser.sweep is None
    matrix = rng.choice(VALUES, (600, 4))
    np.testing.assert_array_equal(trees.raw(matrix), plain(trees, matrix))


def test_the_sweep_is_laid_out_only_for_batches_that_repay_it():
    trees = random_trees(np.random.default_rng(0), 4, 20, 1, 1)
    assert trees.chooser.choose(1) is trees.chooser.choose(1000) is None
    assert "sweep" not in vars(trees.chooser)
    assert any(trees.chooser.choose(1000) for _ in range(10_000))
    assert trees.chooser.choose(1) is None


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("n_rows", [1, 37, 70_000])
def test_the_fused_pair_equals_its_parts(n_rows, n_outputs, kernel, monkeypatch):
    rng = np.random.default_rng(0)
    surrogate, gate = random_trees(rng, 4, 20, n_outputs, 1), random_trees(rng, 4 + N_CUES, 9, 1, 1)
    matrix = rng.choice(VALUES, (n_rows, 4))
    force("walk", monkeypatch)
    outputs = surrogate.raw(matrix)
    expected = gate.raw(with_cues(matrix, outputs))[:, 0]
    expected[np.isinf(matrix).any(axis=1) | np.isnan(matrix[:, 3])] = np.nan
    force(kernel, monkeypatch)
    monkeypatch.setattr(threads, "THREADS", 3)
    scores, raw = TreePair(surrogate, gate, np.array([True, True, True, False])).run(matrix)
    np.testing.assert_array_equal(raw, outputs)
    np.testing.assert_array_equal(raw, surrogate.raw(matrix))
    np.testing.assert_array_equal(scores, expected)


def test_cues_are_the_top_class_its_margin_and_its_log_odds():
    logits = np.log([[0.1, 0.6, 0.3]])
    expected = [[7, 1, np.log(2), np.log(0.6 / 0.4)]]
    np.testing.assert_allclose(with_cues(np.array([[7.0]]), logits), expected)


def test_warping_equals_interpolation_and_spares_categories():
    rng = np.random.default_rng(0)
    matrix, (knots, heights) = rng.normal(size=(200, 2)), np.sort(rng.normal(size=(2, 2, 9)))
    expected = np.c_[np.interp(matrix[:, 0], knots[0], heights[0]), matrix[:, 1]]
    np.testing.assert_allclose(warp(matrix, np.array([0, 5]), knots, heights), expected)


@given(st.floats(-1e30, 1e30))
def test_a_widened_threshold_is_where_float32_rounding_flips(threshold):
    (wide,) = widen_float32(np.array([threshold]))
    assert float(np.float32(wide)) <= threshold < float(np.float32(np.nextafter(wide, np.inf)))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("feature", 4),
        ("feature", -1),
        ("children", 0),
        ("children", -31),
        ("roots", 14),
        ("outputs", 3),
    ],
)
def test_an_index_out_of_range_or_a_loop_is_refused(field, value):
    trees = random_trees(np.random.default_rng(0), 4, 5, 3, 1)
    fields = msgspec.structs.asdict(trees)
    fields[field].flat[0] = value
    with pytest.raises(ValueError, match="out of range or forms a loop"):
        Trees(**fields)


def test_an_ensemble_that_has_run_is_freed():
    trees = grown_tree(np.random.default_rng(0), 9, np.zeros((1, 1)))
    trees.raw(np.zeros((1, 1)))
    leaves = weakref.ref(trees.leaves)
    del trees
    gc.collect()
    assert leaves() is None

"""What a model's trees see, as functions of our matrix, and folding those into the splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import msgspec
import numpy as np

from gatewise.core.labels import LabelIndex, as_label, is_missing
from gatewise.runtime.features.columns import Column
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats
from gatewise.training.importing.drafts import Draft, Rule

_UNKNOWN_LEVEL = "\0unknown"


class UnnamedCategories(NotImplementedError):
    """The model does not say what its categories are, and example rows would."""


def _same(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Feature:
    """A model's input: `function` of the values in one column of our matrix, NaN among them.

    Without `points`, the function never falls as numbers rise. With them, it gives one result for
    all numbers but those. `dtype` is that of the results; object means that they are still labels.
    `sparse` says that they reach the model in a sparse matrix.
    """

    column: Column
    position: int
    function: Callable[[Array], Array] = _same
    points: Floats | None = None
    dtype: Any = np.float64
    sparse: bool = False

    @classmethod
    def of(cls, column: Column, position: int) -> Self:
        """Return the column as the user's table holds it."""
        if column.kind != "category":
            return cls(column, position, dtype=np.dtype(column.dtype))
        labels = np.array([*column.levels, np.nan, _UNKNOWN_LEVEL], object)

        def decode(codes: Floats) -> Array:
            return np.asarray(labels[np.nan_to_num(codes, nan=-2, posinf=-1).astype(np.int64)])

        return cls(column, position, decode, np.arange(len(labels) - 2.0), np.dtype(object))

    @property
    def holds_labels(self) -> bool:
        return bool(self.dtype == np.dtype(object))

    @property
    def keeps_gaps(self) -> bool:
        """Whether a missing value is still missing at this point."""
        return bool(are_missing(self.function(np.array([np.nan])))[0])

    @property
    def none_as_a_category(self) -> str:
        """Our matrix has one kind of gap, and scikit-learn imputes NaN but not None."""
        return f"None as a category of {self.column.name!r}, apart from NaN (make its gaps NaN)"

    def then(self, step: Callable[[Array], Array], dtype: Any) -> Self:
        """Return the feature after one more step."""
        return replace(self, function=lambda values: step(self.function(values)), dtype=dtype)

    def encoded(self, categories: Sequence[Any], results: Array) -> Self:
        """Replace each category by its result, and anything else by the last result."""
        present = {as_label(c): at for at, c in enumerate(categories) if not is_missing(c)}
        missing = [at for at, category in enumerate(categories) if is_missing(category)] or [-1]
        if len(missing) > 1 or (missing[0] >= 0 and not self.keeps_gaps):
            raise NotImplementedError(self.none_as_a_category)
        index, positions = LabelIndex(list(present)), np.array([*present.values(), -1])

        def look_up(values: Array) -> Array:
            found = positions[index.positions(values.tolist())]
            return np.asarray(results[np.where(are_missing(values), missing[-1], found)])

        points = self.points
        if points is None:
            points = self._numbers_among(list(present))
        elif self.holds_labels:
            seen = index.positions(self.function(np.r_[points, np.nan]).tolist())
            if not set(range(len(present))) <= set(seen.tolist()):
                raise NotImplementedError(f"categories of {self.column.name!r} that the rows lack")
        return replace(self.then(look_up, results.dtype), points=points)

    def encoded_strictly(self, categories: Sequence[Any], results: Array) -> Self:
        """Where an encoder has no answer, an unknown category goes the way of a missing value."""
        of_missing = self.encoded(categories, results).function(np.array([np.nan]))
        return self.encoded(categories, np.r_[results[:-1], of_missing])

    def as_codes(self, categories: Sequence[Any]) -> Self:
        """Return each category's position, and NaN for a missing or unknown one."""
        codes = [np.nan if is_missing(c) else code for code, c in enumerate(categories)]
        return self.encoded(categories, np.array([*codes, np.nan], np.float64))

    def _numbers_among(self, categories: list[Any]) -> Floats:
        if all(isinstance(category, Real) for category in categories):
            points = np.sort(np.array(categories, np.float64))
            around = np.r_[points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)]
            if np.array_equal(self.function(around), around):
                return points
        raise NotImplementedError(f"categories of {self.column.name!r} that are not its numbers")


def are_missing(values: Array) -> Array:
    if values.dtype == object:
        return np.array([is_missing(value) for value in values], bool)
    return np.asarray(np.isnan(values))


def fold(draft: Draft, features: Sequence[Feature], n_columns: int) -> Trees:
    """Return trees that read our matrix as the draft reads the features."""
    used = draft.trees.feature
    if len(features) != draft.trees.n_features:
        raise ValueError(f"The model takes {draft.trees.n_features} features; got {len(features)}.")
    by_feature = np.split(np.argsort(used), np.bincount(used, minlength=len(features)).cumsum())
    for feature, splits in zip(features, by_feature, strict=False):
        if feature.function is _same or not len(splits):
            continue
        if feature.holds_labels:
            raise NotImplementedError(f"the categories of {feature.column.name!r} read as numbers")
        if feature.points is not None:
            draft.restate(splits, _tabulate(feature, feature.points))
            continue
        (filled,) = feature.function(np.array([np.nan]))
        if not np.isnan(filled):
            draft.fill_missing(splits, float(filled))
        draft.move_edges(partial(_largest_at_most, feature.function), splits)
    trees, positions = draft.finish(), np.array([f.position for f in features], np.int32)
    return msgspec.structs.replace(trees, feature=positions[trees.feature], n_features=n_columns)


def _tabulate(feature: Feature, points: Floats) -> Callable[[Rule], Rule]:
    """Return what turns a rule on the feature into a rule on its column."""
    results = feature.function(np.r_[np.nan, np.inf, points]).astype(np.float64)

    def on_numbers(rule: Rule) -> Rule:
        right = rule.goes_right(results)
        bands = np.full(2 * len(points) + 1, right[1])
        bands[1::2] = right[2:]
        return Rule.of_bands(np.c_[np.nextafter(points, -np.inf), points].ravel(), bands, right[0])

    def on_codes(rule: Rule) -> Rule:
        right = rule.goes_right(results)
        if feature.column.unknown == "missing" and right[0] != right[1]:
            raise NotImplementedError(
                f"a handle_unknown that parts unknown categories of {feature.column.name!r} from "
                "missing ones"
            )
        return Rule.of_bands(points + 0.5, np.r_[right[2:], right[1]], right[0])

    return on_codes if feature.column.kind == "category" else on_numbers


def _largest_at_most(function: Callable[[Array], Array], edges: Floats) -> Floats:
    """Return the largest number whose result is at most each edge, by bisection on all floats."""

    def in_order(bits: Array) -> Array:
        """Map a float's bits to an integer that rises with it, and back."""
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    distinct, inverse = np.unique(edges, return_inverse=True)
    lowest, highest = in_order(np.array([-np.inf, np.inf]).view(np.int64))
    low, high = np.full(len(distinct), lowest), np.full(len(distinct), highest + 1)
    with np.errstate(over="ignore"):
        for _ in range(64):
            middle = (low & high) + ((low ^ high) >> 1)  # their mean, without overflow
            fits = function(in_order(middle).view(np.float64)) <= distinct
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    return np.asarray(in_order(low).view(np.float64)[inverse])

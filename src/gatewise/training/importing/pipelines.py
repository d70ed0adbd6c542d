"""Following columns through scikit-learn's imputer, scalers and encoders."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.fixes import parse_version

from gatewise.core.labels import is_missing
from gatewise.stats.arrays import Array
from gatewise.training.importing.features import Feature, are_missing

Features = list[Feature]


def follow(step: Any, features: Features) -> Features:
    """Return what a fitted step makes of the features."""
    if step is None or step == "passthrough":
        return features
    if type(step) not in _STEPS:
        raise NotImplementedError(f"a {type(step).__name__} in a pipeline")
    return _STEPS[type(step)](step, features)


def _pipeline(pipeline: Any, features: Features) -> Features:
    for _, step in pipeline.steps:
        features = follow(step, features)
    return features


def _by_column(transformer: Any, features: Features) -> Features:
    if transformer.transformer_weights:
        raise NotImplementedError("a ColumnTransformer with transformer_weights")
    results = []
    for name, step, _ in transformer.transformers_:
        chosen = [features[j] for j in transformer._transformer_to_input_indices[name]]
        if chosen and step != "drop":
            results += follow(step, chosen)
    return [replace(feature, sparse=transformer.sparse_output_) for feature in results]


def _function(transformer: Any, features: Features) -> Features:
    """A `ColumnTransformer` passes columns through in one of these."""
    if transformer.func is not None:
        raise NotImplementedError("a FunctionTransformer with a func")
    return features


def _impute(imputer: Any, features: Features) -> Features:
    if not is_missing(imputer.missing_values):
        raise NotImplementedError(f"a SimpleImputer with missing_values={imputer.missing_values!r}")
    dtype, results = _float_type(features), []
    for feature, statistic in zip(features, imputer.statistics_, strict=True):
        if statistic is None:
            raise NotImplementedError(feature.none_as_a_category)
        if feature.holds_labels or isinstance(statistic, str):
            filled = feature.then(partial(_fill, np.array(statistic, object)), np.dtype(object))
        else:
            fill_type = getattr(imputer, "_fill_dtype", np.float64)  # older versions have none
            fill = np.array(statistic, np.float64 if is_missing(statistic) else fill_type)
            filled = feature.then(partial(_fill, fill.astype(np.float64)), dtype)
        if not is_missing(statistic):  # it drops a column that was empty
            results.append(filled)
    if imputer.add_indicator:
        results += [features[j].then(are_missing, dtype) for j in imputer.indicator_.features_]
    return results


def _fill(value: Array, values: Array) -> Array:
    return np.where(are_missing(values), value, values)


def _scale(scaler: Any, features: Features) -> Features:
    """Repeat the scaler's own arithmetic, so that every value is rounded as it is there."""
    if any(feature.holds_labels or feature.sparse for feature in features):
        raise NotImplementedError(f"a {type(scaler).__name__} on categories or a sparse matrix")
    dtype = _float_type(features)
    operations = _arithmetic(scaler, dtype)

    def scale(position: int, values: Array) -> Array:
        values = values.astype(dtype)
        for operation, operands in operations:
            operation(values, operands[position : position + 1], out=values)
        return values

    return [feature.then(partial(scale, j), dtype) for j, feature in enumerate(features)]


def _arithmetic(scaler: Any, dtype: Any) -> list[tuple[Any, Array]]:
    steps: list[tuple[Any, Any]]
    match scaler:
        case preprocessing.StandardScaler():
            # Before 1.8, scikit-learn did not round these to the rows' own type.
            dtype = dtype if parse_version(sklearn.__version__).release >= (1, 8) else np.float64
            steps = [(np.subtract, scaler.mean_.astype(dtype))] if scaler.with_mean else []
            steps += [(np.divide, scaler.scale_.astype(dtype))] if scaler.with_std else []
        case preprocessing.RobustScaler():
            steps = [(np.subtract, scaler.center_)] if scaler.with_centering else []
            steps += [(np.divide, scaler.scale_)] if scaler.with_scaling else []
        case preprocessing.MinMaxScaler():
            steps = [(np.multiply, scaler.scale_), (np.add, scaler.min_)]
        case _:
            steps = [(np.divide, scaler.scale_)]
    if getattr(scaler, "clip", False):
        ends = getattr(scaler, "feature_range", (-1, 1))
        low, high = (np.full(scaler.n_features_in_, end, dtype) for end in ends)
        steps += [(np.maximum, low), (np.minimum, high)]
    return steps


def _float_type(features: Features) -> Any:
    """scikit-learn computes in float32 if that holds all of a step's columns."""
    common = np.result_type(*(feature.dtype for feature in features))
    if common == np.float16:
        raise NotImplementedError("a step that computes in float16")
    return common if common == np.float32 else np.dtype(np.float64)


def _one_hot(encoder: Any, features: Features) -> Features:
    results = []
    for position, feature in enumerate(features):
        groups, infrequent = _groups(encoder, position)
        unknown = -1 if encoder.handle_unknown == "ignore" else infrequent
        grouped = _encode(encoder, position, feature, np.r_[groups, unknown])
        dropped = None if encoder.drop_idx_ is None else encoder.drop_idx_[position]
        results += [
            grouped.then(partial(np.equal, group), np.dtype(encoder.dtype))
            for group in range(groups.max() + 1)
            if dropped is None or group != groups[dropped]
        ]
    return [replace(feature, sparse=encoder.sparse_output) for feature in results]


def _ordinal(encoder: Any, features: Features) -> Features:
    results = []
    for position, feature in enumerate(features):
        categories = encoder.categories_[position]
        present = ~are_missing(categories.astype(object))
        codes = np.full(len(categories) + 1, encoder.unknown_value or 0, np.float64)
        codes[:-1][present] = _groups(encoder, position, present)[0]
        codes[:-1][~present] = encoder.encoded_missing_value
        results.append(_encode(encoder, position, feature, codes.astype(encoder.dtype)))
    return results


def _groups(encoder: Any, position: int, among: Any = slice(None)) -> tuple[Array, int]:
    """Number an encoder's categories. The infrequent ones share the last number, which is also
    returned, or −1 if there are none."""
    categories = encoder.categories_[position][among].tolist()
    by_column: Sequence[Any] = getattr(encoder, "infrequent_categories_", ())
    rare = [] if not by_column or by_column[position] is None else by_column[position].tolist()
    names = {None if is_missing(category) else category for category in rare}
    frequent = np.array([(None if is_missing(c) else c) not in names for c in categories], bool)
    last = int(frequent.sum())
    return np.where(frequent, frequent.cumsum() - 1, last), last if rare else -1


def _encode(encoder: Any, position: int, feature: Feature, results: Array) -> Feature:
    """`results` is for each category, and then for an unknown one."""
    encode = feature.encoded_strictly if encoder.handle_unknown == "error" else feature.encoded
    return encode(encoder.categories_[position], results)


_STEPS: dict[type, Callable[[Any, Features], Features]] = {
    Pipeline: _pipeline,
    ColumnTransformer: _by_column,
    SimpleImputer: _impute,
    preprocessing.FunctionTransformer: _function,
    preprocessing.StandardScaler: _scale,
    preprocessing.RobustScaler: _scale,
    preprocessing.MinMaxScaler: _scale,
    preprocessing.MaxAbsScaler: _scale,
    preprocessing.OneHotEncoder: _one_hot,
    preprocessing.OrdinalEncoder: _ordinal,
}

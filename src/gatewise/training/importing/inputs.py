"""What a trained model tells about the columns that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from sklearn.utils import get_tags

from gatewise.core.labels import LabelIndex, as_label, is_missing
from gatewise.runtime.compiled_model import CompiledModel
from gatewise.runtime.external import input_positions
from gatewise.runtime.features import frames
from gatewise.runtime.features.columns import Column, infer_category
from gatewise.runtime.features.schema import Schema
from gatewise.stats.arrays import Array
from gatewise.training.importing.features import Feature
from gatewise.training.importing.inspection import is_sklearn, is_trained, unfrozen
from gatewise.training.importing.pipelines import follow
from gatewise.training.importing.programs import UNREADABLE, library_of, split_pipeline


class _Encoding(NamedTuple):
    """`as_codes` says that numbers in an array are positions among these categories."""

    categories: Sequence[Any]
    strict: bool = False
    as_codes: bool = False


@dataclass(frozen=True)
class _Tracer(Feature):
    """A feature that notes the categories by which its column is first encoded."""

    encodings: list[_Encoding] = field(default_factory=list)

    def encoded(self, categories: Sequence[Any], results: Array) -> Self:
        return self.noting(_Encoding(categories), results.dtype)

    def encoded_strictly(self, categories: Sequence[Any], results: Array) -> Self:
        return self.noting(_Encoding(categories, strict=True), results.dtype)

    def noting(self, encoding: _Encoding, dtype: Any = np.float64) -> Self:
        self.encodings.append(encoding)
        return replace(self, function=np.zeros_like, dtype=dtype, encodings=[])


def as_read_by(model: Any, columns: Sequence[Column]) -> dict[int, Column]:
    """Return those of a model's input columns that matter to it, by position.

    Each has the categories that the model knows, and `gaps` if the model takes missing values.
    """
    tracers = [_Tracer.of(column, position) for position, column in enumerate(columns)]
    steps, last = split_pipeline(model)
    features: list[Any] = list(tracers)
    for step in steps:
        features = follow(step, features)
    if library := library_of(last):
        labelled = [j for j, feature in enumerate(features) if feature.holds_labels]
        for j, categories in library.categories(last, labelled).items():
            features[j].noting(_Encoding(categories, as_codes=not is_sklearn(last)))
    refusing = set()
    if is_sklearn(last) and not get_tags(last).input_tags.allow_nan:
        refusing = {f.position for f in features if f.keeps_gaps}
    return {
        j: msgspec.structs.replace(_encoded(tracers[j]), gaps=j not in refusing)
        for j in sorted({feature.position for feature in features})
    }


def widened(schema: Schema, table: frames.Table, reference: Any) -> Schema:
    """Return the schema of training rows, in the form that lets their reference be compiled.

    The categories that the reference knows come first and in its order, so that a compiled one's
    codes hold here too. Unknown ones are kept apart from gaps, where it may treat them differently.
    """
    model, columns = unfrozen(reference), list(schema.columns)
    is_compiled = isinstance(model, CompiledModel)
    steps, last = split_pipeline(model)
    if schema.is_opaque or not (is_compiled or library_of(last)):
        return schema
    known = _known_columns(model, schema) if is_trained(model) else {}
    of_codes = is_compiled and schema.container == "numpy" and table.dtype.kind in "biuf"
    for j, column in enumerate(schema.columns):
        theirs = known.get(j, column)
        if theirs.kind != "category":
            continue
        if of_codes:
            columns[j] = msgspec.structs.replace(
                theirs, name=column.name, gaps=column.gaps, unknown="apart"
            )
            continue
        values = frames.take_column(table, j)
        if column.kind == "number" and is_compiled:
            column = infer_category(column.name, values)  # a file gives its categories as numbers
        if column.kind == "category":
            columns[j] = _with_levels(column, theirs.levels)
            apart = msgspec.structs.replace(columns[j], unknown="apart")
            if (steps or is_compiled) and not np.isinf(apart.encode(values)).any():
                columns[j] = apart
    return msgspec.structs.replace(schema, columns=tuple(columns), takes_codes=of_codes)


def _known_columns(model: Any, schema: Schema) -> dict[int, Column]:
    inputs = input_positions(model, schema)
    try:
        if isinstance(model, CompiledModel):
            return dict(zip(inputs, model.to_policy().schema.columns, strict=True))
        read = as_read_by(model, [schema.columns[j] for j in inputs])
    except (*UNREADABLE, IndexError):
        return {}
    return {inputs[j]: column for j, column in read.items()}


def _encoded(tracer: _Tracer) -> Column:
    column, encodings = tracer.column, tracer.encodings
    categories = [category for encoding in encodings for category in encoding.categories]
    named = any(e.as_codes for e in encodings) or any(isinstance(c, str) for c in categories)
    if column.kind != "category" and not named:
        return column
    if any(encoding.strict for encoding in encodings):
        return _with_levels(Column(column.name, "category", unknown="refused"), categories)
    dtype = column.dtype if column.kind == "category" else "object"
    own = Column(column.name, "category", levels=column.levels, dtype=dtype, unknown="apart")
    return _with_levels(own, categories)


def _with_levels(column: Column, first: Sequence[Any]) -> Column:
    """Put these categories before the column's own."""
    levels = list(dict.fromkeys(as_label(c) for c in first if not is_missing(c)))
    index = LabelIndex(levels)
    levels += [level for level in column.levels if index[level] < 0]
    return msgspec.structs.replace(column, levels=tuple(levels))

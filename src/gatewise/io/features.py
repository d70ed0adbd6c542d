"""Reading the columns that a model works on from a user's file."""

import re
import warnings
from pathlib import Path

import polars as pl

from gatewise.io.tables import Kind
from gatewise.runtime.features.columns import holds_requests, is_prose
from gatewise.runtime.policy import Policy

_NAMED_LIKE_AN_ID = re.compile(r"(.*[ _.-])?(id|uuid|index|key)", re.IGNORECASE)


def feature_kinds(policy: Policy) -> dict[str, Kind]:
    """Return the columns that a policy needs from a table, and how to read each."""
    policy.schema.refuse_opaque()
    kinds: dict[str, Kind] = {}
    for column in policy.schema.columns:
        if column.dtype == "bool" or {type(level) for level in column.levels} == {bool}:
            kinds[column.name] = "flag"
        else:
            kinds[column.name] = "text" if column.kind == "category" else column.kind
    return {name: kinds[name] for name in policy.feature_names}


def is_informative(path: Path, column: pl.Series) -> bool:
    """An id says nothing about a new row, and as a category it would be stored in the model."""
    named_so = column.dtype.is_integer() and _NAMED_LIKE_AN_ID.fullmatch(column.name)
    unique = (named_so or column.dtype == pl.String) and len(column) >= 20
    varied = unique and column.n_unique() > 0.9 * len(column)
    if varied and not (is_prose(column) or holds_requests(column)):
        reason = "looks like an id"
    elif column.null_count() == len(column):
        reason = "is empty"
    else:
        return True
    warnings.warn(f"{path}: left out column {column.name!r}, which {reason}.", stacklevel=2)
    return False

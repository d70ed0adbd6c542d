"""Rows that only the user's own models can read: images, tensors, or any objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gatewise.core.errors import InputTypeError
from gatewise.runtime.features.chat import is_request
from gatewise.stats.arrays import Array


class Opaque:
    """A table with no columns, which hands its `items` to the models as they came."""

    def __init__(self, items: Any) -> None:
        if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
            raise InputTypeError(f"X must be a sequence of rows; got a {type(items).__name__}.")
        self.items, self.shape = items, (len(items), 0)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice | Array) -> "Opaque":
        items = getattr(self.items, "iloc", self.items)
        if hasattr(self.items, "shape"):
            return Opaque(items[rows])
        return Opaque([items[row] for row in np.arange(len(self))[rows].tolist()])


def is_opaque(X: Any) -> bool:
    """Tell whether X is a sequence of something other than rows of values, texts or requests."""
    if hasattr(X, "columns") or hasattr(X, "toarray") or not hasattr(X, "__getitem__"):
        return False
    shape = getattr(X, "shape", None)
    if shape is not None and (len(shape) != 1 or str(X.dtype).lower() != "object"):
        return len(shape) > 2
    if isinstance(X, str | dict) or not hasattr(X, "__len__") or not len(X):
        return False
    first, last = (getattr(X, "iloc", X)[row] for row in (0, len(X) - 1))
    if is_request(first):
        return False
    if isinstance(first, Sequence | np.ndarray) and not isinstance(first, str | bytes):
        is_flat = not any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in first)
        return not is_flat or shape is not None or len(first) != len(last)
    return not isinstance(first, str | int | float | np.generic | None)

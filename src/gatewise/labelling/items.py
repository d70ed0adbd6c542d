"""The user's rows, and which of them are copies. An item is a row together with its copies."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import narwhals as nw
import numpy as np

from gatewise.core.errors import InputError, InputTypeError
from gatewise.runtime.features import frames
from gatewise.runtime.features.opaque import Opaque
from gatewise.stats.arrays import Ints

_ENCODER = msgspec.msgpack.Encoder(enc_hook=pickle.dumps)


@dataclass(frozen=True)
class Items:
    """`of_row` gives each row's item. Each item has its `first` row, and a key for its content."""

    of_row: Ints
    first: Ints
    keys: list[bytes]

    @classmethod
    def from_contents(cls, contents: Iterable[object]) -> Self:
        """Items are numbered in the order in which they first appear."""
        numbers: dict[bytes, int] = {}
        keys = map(key_of, contents)
        of_row = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)
        return cls(of_row, np.unique(of_row, return_index=True)[1], list(numbers))

    def __len__(self) -> int:
        return len(self.keys)


def as_rows(X: Any) -> Any:
    """Return X as something that `take` can index: if possible, as it is."""
    if isinstance(nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
        X = frames.as_table(X)
    elif isinstance(X, str | bytes | Mapping) or not _is_dense_sequence(X):
        raise InputTypeError(
            "X must be a dense table, or a list of texts or of other rows; got a "
            f"{type(X).__name__}."
        )
    if not len(X):
        raise InputError("X has no rows to label.")
    return X


def take(X: Any, rows: Ints) -> Any:
    """Return some rows, in the kind of container that X is. Any plain sequence gives a list."""
    return Opaque(X)[rows].items


def contents(X: Any) -> Iterable[object]:
    """Yield all that the reference can see of each row."""
    if nw.dependencies.is_pandas_dataframe(X):
        return (row for row in X.itertuples(index=False, name=None))
    if nw.dependencies.is_polars_dataframe(X):
        return (row for row in X.iter_rows())
    if isinstance(X, np.ndarray) and X.ndim > 1 and X.dtype.kind in "biuf":
        return (row.tobytes() for row in X)
    if hasattr(X, "to_list"):
        return list(X.to_list())
    return (row.tolist() if hasattr(row, "tolist") else row for row in X)


def _is_dense_sequence(X: Any) -> bool:
    return hasattr(X, "__getitem__") and hasattr(X, "__len__") and not hasattr(X, "toarray")


def key_of(content: object) -> bytes:
    """Return a hash that only equal content shares."""
    try:
        data = _ENCODER.encode(content)
    except (UnicodeError, OverflowError):  # half a surrogate pair, or a number beyond 64 bits
        data = pickle.dumps(content)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputTypeError(f"The rows of X must be picklable, to find copies: {error}.") from None
    return hashlib.blake2b(data, digest_size=16).digest()

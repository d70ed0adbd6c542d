"""One feature column: what kind of values it holds, and how they become numbers."""

import contextlib
import re
from collections import Counter
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, Literal, get_args

import msgspec
import narwhals as nw
import numpy as np

from gatewise.core.checks import listed
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.labels import LabelIndex, as_label, is_missing
from gatewise.runtime.features.chat import Chat, is_request, read_chat
from gatewise.runtime.features.chat_profile import ChatProfile
from gatewise.stats.arrays import Array, Floats, Label

_UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\uabff]")  # Thai, Lao, Chinese and Japanese
_FILLER = (
    "How can I change my order? Please write a short answer and explain why. What is 12 + 30? The "
    "card was not good, and the price is too high. Thank you, this works very well. Which of the "
    "following is true of the new account, and when will my money arrive? "
)

# scikit-learn computes with these in less than float64.
Narrow = Literal["float32", "float16", "int16", "uint16", "int8", "uint8"]


class Column(msgspec.Struct, frozen=True, dict=True):
    """Numbers stay as they are, a date becomes seconds since 1970, and a category its position in
    `levels`. Text becomes log(1 + its length); models that read more of it do so themselves. A
    missing value becomes NaN. So does an `unknown` category, unless it is "refused", or kept
    "apart" as inf. If training showed −inf or inf, as logs of confidences do, they become the
    `limits`.

    `gaps` says that training rows showed such values, or a category so rare that others like it are
    to be expected. `dtype` is the user's own type, for rebuilding rows as their models expect them.

    `lengths` are the shortest and the longest text in training. A text column with a `chat` profile
    holds chat requests, and one of a kind that training never showed becomes inf.
    """

    name: str
    kind: Literal["number", "date", "category", "text"]
    gaps: bool = False
    levels: tuple[Label, ...] = ()
    dtype: Literal["float64", "int64", "bool", "object", "category", Narrow] = "float64"
    limits: tuple[float, float] | None = None
    unknown: Literal["missing", "apart", "refused"] = "missing"
    lengths: tuple[int, int] | None = None
    chat: ChatProfile | None = None

    @cached_property
    def codes(self) -> LabelIndex:
        """Each level's code, however a table spells the level."""
        return LabelIndex(self.levels)

    def encode(self, values: Any) -> Array:
        """Turn an array or a series into numbers."""
        if self.kind == "category":
            return self._encode_levels(values)
        if self.chat is not None:
            return np.log1p([self._chat_length(chat) for chat in read_chats(self.name, values)])
        if self.kind == "text":
            return np.log1p(_text_lengths(self.name, values))
        if self.kind == "number" and not self.limits and _is_plain_number(values.dtype):
            array = values if isinstance(values, np.ndarray) else values.to_numpy()
            return np.asarray(array, np.float64)
        series = (
            None if isinstance(values, np.ndarray) else nw.from_native(values, series_only=True)
        )
        if series is not None and series.dtype in (nw.Date, nw.Datetime):
            if self.kind != "date":
                raise InputError(f"Column {self.name!r} must hold numbers; got dates.")
            return _as_floats(self.name, series.dt.timestamp("us").to_native()) / 1e6
        if self.kind == "date":
            return np.array([_seconds(self.name, cell) for cell in as_list(values)], np.float64)
        numbers = _as_floats(self.name, values)
        if self.limits is None:
            return numbers
        return np.nan_to_num(numbers, nan=np.nan, neginf=self.limits[0], posinf=self.limits[1])

    def decode(self, encoded: Floats) -> Array:
        """Turn numbers back into values. A category without a code is None, and text is made up."""
        missing = np.isnan(encoded)
        if self.kind == "text":
            lengths = np.expm1(np.nan_to_num(encoded)).round().clip(0, 2000).astype(int)
            return np.array([(_FILLER * 9)[n % 200 :][:n] for n in lengths], dtype=object)
        if self.kind == "category":
            levels = np.array([*self.levels, None], dtype=object)
            return np.asarray(levels[np.where(np.isfinite(encoded), encoded, -1).astype(int)])
        if self.kind == "date":
            return (encoded * 1e6).round().astype("datetime64[us]")
        whole = np.dtype(self.dtype).kind in "biu"
        return encoded if whole and missing.any() else encoded.astype(self.dtype)

    def covers_length(self, length: int) -> bool:
        """Tell whether a text is neither far shorter nor far longer than all in training."""
        return self.lengths is None or self.lengths[0] // 4 <= length <= 2 * self.lengths[1] + 200

    def covers(self, chat: Chat) -> bool:
        """Tell whether training showed requests of this kind and of about this length."""
        return self.chat is not None and self.chat.covers(chat) and self.covers_length(chat.length)

    def _chat_length(self, chat: Chat | None) -> float:
        if chat is None:
            return np.nan
        return chat.length if self.covers(chat) else np.inf

    def _encode_levels(self, values: Any) -> Floats:
        if nw.dependencies.is_pandas_series(values):
            positions, distinct = values.array.factorize()
            return np.asarray(np.append(self._look_up(distinct.tolist()), np.nan)[positions])
        if len(values) > 5000 and nw.dependencies.is_polars_series(values):
            distinct = values.drop_nulls().unique()
            codes = self._look_up(distinct.to_list())
            coded = values.replace_strict(distinct, codes, default=None)
            return np.asarray(coded.to_numpy(), dtype=np.float64)
        return self._look_up(as_list(values))

    def _look_up(self, values: list[Any]) -> Floats:
        if self.unknown == "missing":
            positions = self.codes.positions(values)
            return np.where(positions < 0, np.nan, positions)
        return np.array([*map(self._code_as_a_model_reads_it, values)], np.float64)

    def _code_as_a_model_reads_it(self, value: Any) -> float:
        """To the user's model, texts that are spelled differently are different categories."""
        code = self.codes[value]
        level = self.levels[code] if code >= 0 else None
        if code >= 0 and (
            level == value or not (isinstance(level, str) and isinstance(value, str))
        ):
            return code
        if is_missing(value):
            return np.nan
        if self.unknown == "refused":
            raise InputError(
                f"Column {self.name!r} holds {value!r}, and the model's encoder takes only "
                f"{listed(self.levels)}."
            )
        return np.inf


def is_prose(values: Any) -> bool:
    """Tell whether a column holds running text: long strings, or varied ones of several words."""
    if np.asarray(values[:0]).dtype.kind not in "OUT":
        return False
    sample = [cell for cell in as_list(values[:: len(values) // 2000 + 1]) if isinstance(cell, str)]
    if not sample:
        return False
    varied = len(set(sample)) > min(200, len(sample) / 2)
    n_words = np.mean([len(cell.split()) + len(_UNSPACED.findall(cell)) / 2 for cell in sample])
    long = np.mean([len(cell) for cell in sample]) >= 100 and len(set(sample)) > 20
    return bool((varied and n_words >= 3) or long)


def holds_requests(values: Any) -> bool:
    """Tell whether a column holds chat requests, be there plain prompts among them or not."""
    if np.asarray(values[:0]).dtype.kind in "biufmM":
        return False
    sample = [cell for cell in as_list(values[:: len(values) // 500 + 1]) if not is_blank(cell)]
    return sum(map(is_request, sample)) > len(sample) / 20


def read_chats(name: str, values: Any) -> list[Chat | None]:
    """Read a column of chat requests. A missing one is None."""
    chats = []
    for cell in as_list(values):
        chats.append(chat := read_chat(cell))
        if chat is None and not is_blank(cell):
            raise InputError(
                f"Column {name!r} must hold chat requests, lists of messages or prompts; got "
                f"{cell!r:.80}."
            )
    return chats


def is_blank(cell: Any) -> bool:
    """Tell whether a cell is missing, where it might also hold a list or an array."""
    return not hasattr(cell, "__len__") and is_missing(cell)


def infer_column(name: str, values: Any, is_text: bool) -> Column:
    """Describe a column from its training values."""
    if is_text:
        return _infer_text(name, values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    dtype = series.dtype if isinstance(series, nw.Series) else None
    if dtype is not None and dtype in (nw.Date, nw.Datetime):
        return Column(name, "date", bool(series.is_null().any()))
    if dtype is not None and (dtype.is_nested() or dtype.is_temporal()):
        raise InputError(f"Column {name!r} must hold numbers, categories or dates; got {dtype}.")

    declared = dtype is not None and dtype in (nw.Categorical, nw.Enum)
    numeric = np.asarray(values[:0]).dtype.kind in "biuf" and not declared
    cells = [] if numeric or declared else as_list(values)
    if declared or any(isinstance(cell, str) for cell in cells):
        return infer_category(name, values, declared)
    if any(isinstance(cell, date) for cell in cells):
        return Column(name, "date", any(map(is_missing, cells)))

    numbers = _as_floats(name, values)
    limits, finite = None, numbers[np.isfinite(numbers)]
    if np.isinf(numbers).any():
        limits = float(finite.min(initial=0)) - 1, float(finite.max(initial=0)) + 1
    own = np.asarray(values[:0]).dtype
    stored: Any = {"b": "bool", "i": "int64", "u": "int64"}.get(own.kind, "float64")
    stored = own.name if own.name in get_args(Narrow) else stored
    gaps = bool(np.isnan(numbers).any())
    return Column(name, "number", gaps, (), stored, limits)


def infer_category(name: str, values: Any, declared: bool = False) -> Column:
    """Describe a column as categories. They are `declared` if its type says so."""
    counts = Counter(as_label(cell) for cell in as_list(values) if not is_missing(cell))
    # A column of ids says nothing about new rows, and its values do not belong in a stored model.
    of_ids = len(counts) > max(20, 0.9 * counts.total())
    levels = sorted((level for level, count in counts.items() if count > of_ids), key=str)
    if declared and nw.dependencies.is_pandas_series(values):
        levels = [as_label(level) for level in values.cat.categories.tolist()]
    gaps = counts.total() < len(values) or 1 in counts.values()
    return Column(name, "category", gaps, tuple(levels), "category" if declared else "object")


def _infer_text(name: str, values: Any) -> Column:
    profile = None
    if holds_requests(values):
        chats = [chat for chat in read_chats(name, values) if chat is not None]
        profile, lengths = ChatProfile.learn(chats), np.array([chat.length for chat in chats])
    else:
        lengths = _text_lengths(name, values)
        lengths = lengths[~np.isnan(lengths)]
    extremes = (int(lengths.min()), int(lengths.max())) if len(lengths) else None
    return Column(name, "text", len(lengths) < len(values), lengths=extremes, chat=profile)


def _text_lengths(name: str, values: Any) -> Array:
    if nw.dependencies.is_polars_series(values) and str(values.dtype) == "String":
        return np.asarray(values.str.len_chars().to_numpy(), dtype=np.float64)
    lengths = np.empty(len(values))
    for row, cell in enumerate(as_list(values)):
        if not isinstance(cell, str) and not is_blank(cell):
            raise InputError(f"Column {name!r} must hold text; got {cell!r:.80}.")
        lengths[row] = len(cell) if isinstance(cell, str) else np.nan
    return lengths


def _seconds(name: str, cell: Any) -> float:
    """Count from 1970. A time without a zone is taken as UTC."""
    if is_missing(cell):
        return np.nan
    with contextlib.suppress(ValueError):
        cell = datetime.fromisoformat(cell) if isinstance(cell, str) else cell
    if not isinstance(cell, date):
        raise InputError(
            f"Column {name!r} must hold dates such as 2026-01-31 or 2026-01-31T09:30:00Z; "
            f"got {cell!r}."
        )
    moment = cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_list(values: Any) -> list[Any]:
    return list(values.tolist() if isinstance(values, np.ndarray) else values.to_list())


def _is_plain_number(dtype: Any) -> bool:
    """Tell NumPy's and polars' own numbers, which need no conversion cell by cell."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biuf"
    return str(dtype) in ("Float64", "Float32", "Int64", "Int32")


def _as_floats(name: str, values: Any) -> Array:
    if nw.dependencies.is_polars_series(values) and str(values.dtype) == "Boolean":
        values = values.cast(float)  # with a null in it, NumPy would get slow objects
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    numbers = np.empty(len(array))
    for row, cell in enumerate(array.tolist()):
        try:
            numbers[row] = np.nan if is_missing(cell) else float(cell)
        except (ValueError, TypeError, OverflowError) as error:
            kind = InputTypeError if isinstance(error, TypeError) else InputError
            raise kind(f"Column {name!r} must hold numbers; got {cell!r:.80}: {error}") from None
    return numbers

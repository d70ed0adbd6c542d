"""A logged request as JSON text that is the same whichever model it was sent to."""

from collections.abc import Callable
from typing import Any

import msgspec
import polars as pl

from gatewise.io.tables.nested import unpacked
from gatewise.runtime.features.chat import SHAPING_FIELDS, is_request

# The rest of a request, such as `model`, `metadata` or `user`, could tell the gate who answered,
# and would keep calls apart.
_KEPT = SHAPING_FIELDS | {"prompt", "prediction", "logit_bias"}


def request_text(content: Any, settings: Any = None) -> str | None:
    """Return a whole request, from one or from its messages or its prompt; None if it is empty."""
    request, settings = unpacked(content), unpacked(settings)
    if not request:
        return None
    if _is_chat(request):
        request = {"messages": request}
    elif not _is_request(request):
        prompt = content if isinstance(content, str) else _encoded(request)
        request = {"messages": [{"role": "user", "content": prompt}]}
    whole = (settings if isinstance(settings, dict) else {}) | request
    return _encoded({k: v for k, v in whole.items() if k in _KEPT and v not in (None, [], {})})


def without_models(cells: pl.Series) -> pl.Series:
    """Rewrite the cells that hold a whole request, and leave all others as they are."""
    return _rewritten(cells, "{", lambda value: request_text(value) if _is_request(value) else None)


def in_one_spelling(cells: pl.Series) -> pl.Series:
    """Rewrite lists of messages too, so that neither spacing nor the order of keys counts."""
    cells = without_models(cells)
    return _rewritten(cells, "[", lambda value: _encoded(value) if _is_chat(value) else None)


def _rewritten(cells: pl.Series, start: str, rewrite: Callable[[Any], str | None]) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    found = cells.filter(cells.str.starts_with(start)).unique()
    changes = {cell: text for cell in found if (text := rewrite(unpacked(cell)))}
    return cells.replace(changes) if changes else cells


def _is_request(value: Any) -> bool:
    return isinstance(value, dict) and is_request(value)


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and is_request(value)


def _encoded(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()

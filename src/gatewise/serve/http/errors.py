"""Turning any exception into an error that clients can read."""

from collections import Counter
from functools import partial
from typing import Any

from litestar import MediaType, Response
from litestar.exceptions import HTTPException

from gatewise.core.errors import InputError
from gatewise.serve.http.access import too_large
from gatewise.serve.messages import HttpError, failure
from gatewise.serve.service import log


def error_handlers(counts: Counter[tuple[str, str]], max_body: int) -> Any:
    """Return Litestar's `exception_handlers`. They add each error to the `counts`."""
    return dict.fromkeys([Exception, HTTPException], partial(_error_response, counts, max_body))


def _error_response(
    counts: Counter[tuple[str, str]], max_body: int, _: object, error: Exception
) -> Response[bytes]:
    headers = {}
    if isinstance(error, HttpError):
        status, message = error.status, str(error)
    elif isinstance(error, HTTPException) and "client disconnected" in error.detail:
        status, message = 408, "The body did not arrive."  # Litestar would count it as a 500
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers or {}
        message = too_large(max_body) if status == 413 else error.detail
    elif isinstance(error, InputError):
        status, message = 400, str(error)
    else:
        status, message = 500, "The server failed. Its log has the cause."
        log.error("A request failed", exc_info=error)
    counts["errors", str(status)] += 1
    body = failure(status, message)
    return Response(body, status_code=status, media_type=MediaType.JSON, headers=headers)

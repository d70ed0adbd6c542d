"""Writing the report on a router, a set predictor or intervals."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from gatewise.core.errors import InputError
from gatewise.io.atomic import check_destination, replacing
from gatewise.report.intervals_page import intervals_page
from gatewise.report.layout import Page
from gatewise.report.router_page import router_page
from gatewise.report.sets_page import sets_page
from gatewise.runtime.policy import as_policy
from gatewise.sets.batch import ConformalSets
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.online import OnlineSets


def write_report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    path: str | PathLike[str],
    about: Mapping[str, str | Path] = {},
    **options: Any,
) -> Page:
    """Write one offline HTML page on how `model` does on test rows that it has never seen.

    For a router, X and `y` are as for `compare`, and the options are:
        answers, groups, labels, sample_weight: As for `compare`.
        cost: The cost of a call, one number or one a row, under each model's name. Unnamed models
            are "surrogate" and "reference". By default, the prices that the router remembers.
        cascade: Whether the cheap model runs on every row, if the router was not told so.
        versus: A value for each row, to compare with routing by that column; see `alternatives`.

    For prediction sets, X holds the probabilities in time order and `y` the labels, and they are:
        review_cost, error_cost: The cost of a review (1), and of a wrong label that gets none (10).
        by, weights, ids, delay: As for `predict` or `replay`. A stream is replayed on a copy.

    For intervals, X holds the predictions in time order, and the options are those of `predict` or
    `replay`.

    `about` adds lines to the page's record of what was tested. A `Path` is given with its SHA-256.
    """
    path = Path(path)
    check_report_path(path, *(value for value in about.values() if isinstance(value, Path)))
    if isinstance(model, ConformalSets | OnlineSets):
        page = sets_page(model, X, y, **options)
    elif isinstance(model, ConformalIntervals | OnlineIntervals):
        page = intervals_page(model, X, y, **options)
    else:
        page = router_page(as_policy(model), X, y, **options)
    record = {name: _identify(value) for name, value in about.items()}
    record["Written"] = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by gatewise {version('gatewise')}"
    page = replace(page, about=page.about | record)
    with replacing(path) as scratch:
        scratch.write_text(page.html(), encoding="utf-8", errors="backslashreplace")
    return page


def check_report_path(path: Path, *inputs: Path) -> None:
    """Refuse a place where the page cannot or must not be written. Call it before long work."""
    check_destination(path, *inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: a report's name must end in .html.")


def _identify(value: str | Path) -> str:
    if not isinstance(value, Path):
        return value
    with value.open("rb") as content:
        return f"{value.name}, SHA-256 {hashlib.file_digest(content, 'sha256').hexdigest()}"

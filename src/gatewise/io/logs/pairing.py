"""Pairing calls into requests, in a way that no outcome can tilt towards a cheap model."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.io.logs.summary import Summary

_MOST_OTHERS = 5  # Further models that are named in the summary.


def pair(
    path: Path, calls: pl.DataFrame, models: Sequence[str], content: Sequence[str]
) -> tuple[dict[str, pl.DataFrame], Summary]:
    """Return for each model its call of each request, in one order.

    `calls` is what a `CallReader` gives, and `content` names those of its `columns` that make up a
    request. Whether a request is kept depends on which models were called, never on how they did.
    """
    summary = Summary(models[-1], n_calls=len(calls))
    may_be_cheap = pl.col("model").is_in(models[:-1]) | pl.col("logged_model").is_null()
    is_cheap_failure = pl.col("failed") & may_be_cheap
    n_failures = len(calls.filter(is_cheap_failure))
    calls = _with_requests(_of_models(path, calls, models, summary), content, summary)
    chosen = _one_for_each_model(calls, models[-1])

    requests = chosen["request"].unique()
    for model in reversed(models):
        called = requests.is_in(chosen.filter(model=model)["request"].implode())
        if n_missing := int((~called).sum()):
            summary.requests_left_out[f"with no call to {model}"] = n_missing
        requests = requests.filter(called)
    summary.n_requests = len(requests)
    if requests.is_empty():
        raise InputError(
            f"{path}: no request went to all of {listed(models)}. Calls are paired by identical "
            f"content, or by the request_id in `fields`.\n{summary.describe()}"
        )

    is_kept = pl.col("request").is_in(requests.implode())
    chosen = chosen.filter(is_kept).sort("request")
    summary.n_unpaired_failures = n_failures - len(calls.filter(is_kept, is_cheap_failure))
    summary.n_repeats = len(calls.filter(is_kept)) - len(chosen)
    summary.n_reworded = len(
        chosen.group_by("request").agg(pl.col("content").n_unique()).filter(pl.col("content") > 1)
    )
    return {model: chosen.filter(model=model) for model in models}, summary


def _of_models(
    path: Path, calls: pl.DataFrame, models: Sequence[str], summary: Summary
) -> pl.DataFrame:
    if absent := [model for model in models if not (calls["model"] == model).any()]:
        names = listed(calls["logged_model"].drop_nulls().unique().sort().to_list(), 20)
        raise InputError(f"{path} has no call to {listed(absent)}. Its models are {names}.")
    others = calls.filter(pl.col("model").is_null())["logged_model"]
    if others.count():
        names = listed(others.drop_nulls().unique().sort().to_list(), _MOST_OTHERS)
        summary.calls_left_out[f"to other models ({names})"] = others.count()
    if others.has_nulls():
        summary.calls_left_out["with no model"] = others.null_count()
    return calls.drop_nulls("model")


def _with_requests(calls: pl.DataFrame, content: Sequence[str], summary: Summary) -> pl.DataFrame:
    """Number each call's `content` and `request` by the first call that has it.

    An id that the calls of only one model have pairs nothing. Such a call goes by its content, and
    joins a request with an id if it can: it may be the failure that was tried again under that id.
    """
    parts = [pl.col("columns").struct.field(name) for name in content]
    has_content = pl.any_horizontal(part.is_not_null() for part in parts)
    first, request_id = pl.col("position").min(), pl.col("request_id")
    has_id = request_id.is_not_null() & (pl.col("model").n_unique().over(request_id) > 1)
    calls = calls.with_row_index("position").with_columns(
        content=pl.when(has_content).then(first.over(pl.struct(parts))),
        by_id=pl.when(has_id).then(first.over(request_id)),
    )
    by_content = pl.coalesce(pl.col("by_id").min().over("content"), "content")
    calls = calls.with_columns(
        request=pl.coalesce("by_id", pl.when(pl.col("content").is_not_null()).then(by_content))
    )
    if n_lost := calls["request"].null_count():
        summary.calls_left_out["with neither a request nor its id"] = n_lost
    return calls.drop_nulls("request")


def _one_for_each_model(calls: pl.DataFrame, reference: str) -> pl.DataFrame:
    """Of a cheap model's calls take the first, and of the reference's the first with a score.

    Where times do not tell which was first, take the one that is worst for the cheap model.
    """
    is_reference, quality = pl.col("model") == reference, pl.col("quality")
    calls = calls.with_columns(quality=pl.when(~pl.col("failed")).then(quality))
    order = [
        is_reference & quality.is_null(),
        pl.when(~pl.col("time").has_nulls().over("request", "model")).then("time"),
        pl.when(is_reference).then(-quality).otherwise(quality),
        ~pl.col("failed"),
        pl.col("position"),
    ]
    return calls.sort(order, nulls_last=False).unique(["request", "model"], keep="first")

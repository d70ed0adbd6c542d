"""Logs of models that already ran, as a table of requests or as a list of calls.

`reader` directs the work. `calls` reads the calls, with `exports` for each tool's format and
`scores` for a second table. `pairing` joins them into requests, and `prices` adds their costs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

from gatewise.core.checks import check_models
from gatewise.core.errors import InputError
from gatewise.io.logs.calls import REQUEST
from gatewise.io.logs.columns import Log
from gatewise.io.logs.reader import LogReader, Requests
from gatewise.io.logs.summary import Summary
from gatewise.io.tables import Kind, TableOptions
from gatewise.runtime.provenance import CallLayout

__all__ = ["REQUEST", "Log", "LogReader", "Requests", "Summary", "call_layout", "read_log"]


def read_log(
    path: str | PathLike[str],
    models: Sequence[str],
    *,
    format: str | None = None,
    prompt: str | None = None,
    features: Sequence[str] = (),
    quality: str | None = None,
    cost: str | None = None,
    confidence: str | None = None,
    quality_range: tuple[float, float] = (0.0, 1.0),
    fields: Mapping[str, str] = {},
    scores: str | PathLike[str] | None = None,
    join: Mapping[str, str] = {},
    token_prices: Mapping[str, tuple[float, float]] = {},
    options: TableOptions | None = None,
) -> Requests:
    """Read a log, for `Ladder(models).fit(log.X, log.quality, log.cost)`.

    A cheap model's call that failed or has no score gets the worst quality, and the reference's the
    best. Wherever a column or a field is named, a dotted path names one inside it.

    Args:
        path: A file or, given a `format`, a folder of files.
        models: The names of the models, the reference last.
        format: None for a table with a row for each request, and "calls" for one with a row for
            each call; or the export of a tool: "litellm", "langfuse", "otel" or "openai-batch".
        prompt: The column of the prompt or the request. A log of calls has it in "request".
        features: Further columns of X.
        quality: The field of each call's score, or for Langfuse's `scores` the score's name.
            Without a `format`, the pattern of the models' columns, such as "ok_{}".
        cost, confidence: Likewise, each call's cost and each cheap model's confidence. Pass the
            result's `confidence` to the estimator.
        quality_range: The worst and the best score.
        fields: Where a call has its "model", "id", "request_id", "time", "error", "input_tokens"
            and "output_tokens", if not under those names.
        scores: A second table, or a folder of them, that holds `quality`.
        join: The columns of `scores` that identify a call, and the call's field for each. By
            default {"id": "id"}, and for Langfuse {"observation_id": "id"}.
        token_prices: By model, the dollars for a million tokens of input and of output. They
            take the place of logged costs. Without either, prices are looked up.
        options: Settles an ambiguous file.
    """
    names = tuple(check_models(models))
    log = Log(names, quality, cost, confidence=confidence, quality_range=quality_range)
    reader = LogReader(log, call_layout(format, fields, scores, join, token_prices), options)
    if prompt is None and not features:
        if format is None:
            raise InputError("Name the columns for the gate to read, with `prompt` or `features`.")
        prompt = REQUEST
    columns: dict[str, Kind] = {} if prompt is None else {prompt: "text"}
    columns |= dict.fromkeys([features] if isinstance(features, str) else features, "infer")
    columns |= dict.fromkeys(reader.confidence_columns().values(), "number")
    if clash := columns.keys() & reader.outcome_kinds(names).keys():
        raise InputError(f"The column {min(clash)!r} cannot be a feature and have another role.")
    requests = reader.read(Path(path), {}, columns)
    return replace(requests, X=requests.X.select(list(columns)))


def call_layout(
    format: str | None,
    fields: Mapping[str, str],
    scores: str | PathLike[str] | None,
    join: Mapping[str, str],
    token_prices: Mapping[str, tuple[float, float]],
) -> CallLayout | None:
    """Return the layout of a log of calls, or None without a `format`."""
    if format is not None:
        path = None if scores is None else fspath(scores)
        return CallLayout(format, dict(fields), path, dict(join), dict(token_prices))
    if fields or scores or join or token_prices:
        raise InputError("`fields`, `scores`, `join` and `token_prices` need a `format`.")
    return None

"""`gatewise report`: one offline HTML page on a router, a set predictor or intervals."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl

from gatewise.cli.log_options import CallFlags, Calls
from gatewise.cli.options import TableFlags, flag_group
from gatewise.cli.summary import Output, working
from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.io.logs import Log
from gatewise.io.outcomes import OutcomeOptions, TestFile
from gatewise.io.predictions import PredictionColumns, PredictionTable
from gatewise.io.probabilities import ColumnOptions, ProbabilityTable
from gatewise.report.layout import Page
from gatewise.report.page import check_report_path, write_report
from gatewise.runtime.policy import Policy, as_policy
from gatewise.sets.batch import ConformalSets
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.online import OnlineSets


@dataclass(frozen=True)
class Review:
    """What a review costs, and when labels come.

    Args:
        review_cost: The cost of one review.
        error_cost: The cost of a wrong label that gets no review.
        delay: For online sets or intervals, how many rows later each label comes.
    """

    review_cost: float = 1.0
    error_cost: float = 10.0
    delay: int = 0


def report(
    model: Path,
    data: Path,
    /,
    *,
    output: Output,
    embedding: Path | None = None,
    outcomes: Annotated[OutcomeOptions | None, flag_group("Routers", 0.1)] = None,
    log: Annotated[Log | None, flag_group("Logs of models, and prices", 0.2, lists=True)] = None,
    calls: CallFlags = None,
    columns: Annotated[ColumnOptions | None, flag_group("Prediction sets", 0.3)] = None,
    predicted: Annotated[PredictionColumns | None, flag_group("Intervals", 0.35)] = None,
    review: Annotated[Review | None, flag_group("Review and replay", 0.4)] = None,
    table: TableFlags = None,
) -> None:
    """Write an HTML report on a router, prediction sets or intervals, from test rows.

    A router's outcomes are in the columns that `gatewise fit` read, unless you name others. A
    routed model's two models are called surrogate and reference, in that order.

    Args:
        model: A .gw file.
        data: Test rows with their outcomes. Rows that trained or calibrated the model are refused.
        output: The .html file to write.
        embedding: The folder of the embedding model, if it has moved since fitting.
    """
    check_report_path(output, model, data)
    loaded = gwfile.read(model, embedding=embedding).content
    files: dict[str, str | Path] = {
        "Model file": model,
        "Test file": str(data) if data.is_dir() else data,
    }
    if isinstance(loaded, Policy):
        if columns or predicted or review:
            raise InputError(f"{model} holds a router, and some of these options are for sets.")
        layout = (calls or Calls()).layout(loaded.provenance.columns.calls)
        test_file = TestFile(as_policy(loaded), data, table)
        arguments, source, notes = test_file.read(
            outcomes or OutcomeOptions(), log or Log(), layout
        )
        told = {"Outcomes": source}
        if notes:
            told["Log"] = notes.replace("\n", " ").removesuffix(".")
        with working("Testing"):
            page = write_report(loaded, path=output, about=files | told, **arguments)
    elif isinstance(loaded, ConformalSets | OnlineSets):
        if outcomes or log or calls or predicted:
            others = "intervals" if predicted else "routers"
            raise InputError(f"{model} holds sets, and some of these options are for {others}.")
        told = {}
        rows = ProbabilityTable(data, columns or ColumnOptions(), table, loaded)
        page = _report_on_sets(loaded, rows, review or Review(), path=output, about=files)
    elif isinstance(loaded, ConformalIntervals | OnlineIntervals):
        delay = review.delay if review else 0
        if outcomes or log or calls or review not in (None, Review(delay=delay)):
            raise InputError(f"{model} holds intervals, and some of these options are for others.")
        told = {}
        predictions = PredictionTable(data, predicted, columns or ColumnOptions(), table, loaded)
        page = _report_on_intervals(loaded, predictions, delay, path=output, about=files)
    else:
        kind = type(loaded).__name__
        raise InputError(f"{model} must hold a router, sets or intervals; got a {kind}.")
    print(f"Wrote {output}.")
    print(*(f"{name}: {value}." for name, value in told.items()), page.verdict, sep="\n")


def _report_on_intervals(
    model: ConformalIntervals | OnlineIntervals, table: PredictionTable, delay: int, **options: Any
) -> Page:
    if isinstance(model, OnlineIntervals):
        options["delay"] = delay
    elif delay:
        raise InputError("--delay is for online intervals.")
    rows = table.whole()
    with working("Testing"):
        return write_report(model, rows.prediction, rows.y, **rows.extras, **options)


def _report_on_sets(
    model: ConformalSets | OnlineSets, table: ProbabilityTable, review: Review, **options: Any
) -> Page:
    if review.delay and not isinstance(model, OnlineSets):
        raise InputError("--delay is for online sets.")
    parts = list(table)
    proba = np.concatenate([part.proba for part in parts])
    labels = np.concatenate([part.labels for part in parts if part.labels is not None])
    options |= {name: np.concatenate([p.extras[name] for p in parts]) for name in parts[0].extras}
    if model.randomized and parts[0].ids is not None:
        options["ids"] = pl.concat([p.ids for p in parts if p.ids is not None]).to_numpy()
    if review.delay:
        options["delay"] = review.delay
    options |= {"review_cost": review.review_cost, "error_cost": review.error_cost}
    with table.explaining(parts[0]), working("Testing"):
        return write_report(model, proba, table.as_classes(labels), **options)

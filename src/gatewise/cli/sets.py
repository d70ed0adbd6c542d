"""`gatewise sets`: prediction sets, review decisions and intervals, from files of predictions."""

from dataclasses import asdict, dataclass
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gatewise.cli.options import TableFlags, flag_group
from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.io.atomic import check_destination
from gatewise.io.predictions import PredictionColumns, PredictionTable
from gatewise.io.probabilities import ColumnOptions
from gatewise.io.tables import check_output
from gatewise.jobs.intervals import IntervalResults, calibrate_intervals, make_intervals
from gatewise.jobs.sets import (
    Predictor,
    Results,
    ReviewOptions,
    calibrate_sets,
    load_calibrated,
    make_sets,
)
from gatewise.sets.intervals.online import OnlineIntervals


@dataclass(frozen=True)
class SetOptions:
    """How to calibrate.

    Args:
        alpha: The allowed miss rate; 0.1 if left out.
        method: The score: lac (the default) gives the smallest sets; aps and raps adapt to rows.
        per_class: Cover each class, and not only rows on average.
        online: Replay DATA as a log in time order, learning from its labels as they come.
        window: With --online, how many labelled rows to remember; 2048 if left out.
        decay: With --online, the share of its weight that a row loses with each later label.
        feedback: With --online, correct the level after each label; on unless --no-feedback.
        step: With --online, the size of that correction: 0.03 if left out, 0.02 for intervals.
    """

    alpha: float | None = None
    method: Literal["lac", "aps", "raps"] | None = None
    per_class: Annotated[bool | None, Parameter(negative="")] = None
    online: Annotated[bool | None, Parameter(negative="")] = None
    window: int | None = None
    decay: float | None = None
    feedback: bool | None = None
    step: float | None = None


def sets(
    source: Path,
    data: Path | None = None,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    save: Path | None = None,
    json: Annotated[bool, Parameter(negative="")] = False,
    columns: Annotated[ColumnOptions | None, flag_group("Columns", 0.1)] = None,
    predicted: Annotated[PredictionColumns | None, flag_group("Intervals", 0.15)] = None,
    calibration: Annotated[SetOptions | None, flag_group("Calibration", 0.2)] = None,
    review: Annotated[
        ReviewOptions | None, flag_group("Review and replay", 0.3), Parameter(negative_bool=())
    ] = None,
    table: TableFlags = None,
) -> None:
    """Turn probabilities into prediction sets and review decisions, or predictions into intervals.

    Args:
        source: Held-out predictions and labels to calibrate on, or a .gw file from --save.
        data: A table to make sets or intervals for. If it has labels, coverage is reported.
        output: The table to write: each row's set or interval, and with --budget the decisions.
        save: A .gw file for the calibrated sets, or for the stream as it stands after DATA.
        json: Print the summary as JSON.
    """
    columns, review = columns or ColumnOptions(), review or ReviewOptions()
    if data is None and save is None and output is not None:
        output, save = None, output
    _check_paths(source, data, output, save)
    if data is None and review != ReviewOptions():
        raise InputError("The options for review and replay need DATA, a table to decide on.")
    given = asdict(calibration or SetOptions()).items()
    settings = {name: value for name, value in given if value is not None}
    if source.suffix.lower() == ".gw":
        predictor = load_calibrated(source, **settings)
    elif predicted is None:
        predictor = calibrate_sets(source, columns, table, **settings)
    else:
        held_out = PredictionTable(source, predicted, columns, table)
        predictor = calibrate_intervals(held_out, **settings)

    results: Results | IntervalResults
    summary: dict[str, object] = {"alpha": predictor.alpha_}
    if isinstance(predictor, Predictor):
        if predicted is not None:
            raise InputError(f"{source} holds sets, and some of these options are for intervals.")
        summary["classes"] = classes = predictor.columns_.classes
        results = Results(classes)
        if data is not None:
            results = make_sets(predictor, data, output, columns, table, review)
    else:
        if review != ReviewOptions(delay=review.delay):
            raise InputError("The options for review are for sets, and do not go with intervals.")
        results = IntervalResults()
        if data is not None:
            is_stream = isinstance(predictor, OnlineIntervals)
            rows = PredictionTable(
                data, predicted, columns, table, predictor, needs_labels=is_stream
            )
            results = make_intervals(predictor, rows, output, review.delay)
    if save is not None:
        gwfile.save(predictor, save)
    if json:
        print(dumps(summary | results.figures()))
    else:
        print(predictor.describe() + ("" if data is None else f"\n\n{results.describe()}"))


def _check_paths(source: Path, data: Path | None, output: Path | None, save: Path | None) -> None:
    if output is not None:
        if data is None:
            raise InputError("--output needs DATA, a second table to make sets for.")
        check_output(output, source, data)
    if save is not None:
        if save.suffix.lower() != ".gw":
            raise InputError(
                f"Calibrated sets go in a file that ends in .gw; got {save}. To write a table of "
                "sets, name DATA after SOURCE and use --output."
            )
        check_destination(save)

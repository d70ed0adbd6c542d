"""Calibrating prediction sets on one table, and making sets and review decisions for another."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.io.probabilities import ColumnOptions, ProbabilityTable, Rows
from gatewise.io.tables import TableOptions, write_table
from gatewise.sets.batch import ConformalSets
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.online import OnlineSets
from gatewise.sets.review import Decisions, ReviewBudget
from gatewise.stats.arrays import Array, Bools, Label

Predictor = ConformalSets | OnlineSets
Batches = Iterator[tuple[Rows, Bools, Decisions | None]]


@dataclass(frozen=True)
class ReviewOptions:
    """Which rows get a review, and when labels come.

    Args:
        budget: The share of rows that may go to review, such as 0.05. It adds the decision columns.
        audit_share: The part of the budget that goes to random audits.
        rule: Review the least confident of all rows, or of those whose set has several labels.
        delay: In a replay, how many rows later each label comes.
        reviewed_only: In a replay, learn only from the rows that went to review.
    """

    budget: float | None = None
    audit_share: float = 0.2
    rule: Literal["confidence", "several"] = "confidence"
    delay: int = 0
    reviewed_only: bool = False


class Results:
    """Turns each batch's sets and decisions into output rows, and counts them."""

    def __init__(self, classes: Sequence[Label]) -> None:
        self._names = pl.Series("prediction", [str(label) for label in classes])
        quoted = pl.Series([json.dumps(label, ensure_ascii=False) for label in classes])
        self._quoted, self._order = quoted.sort(), quoted.arg_sort().to_numpy()
        self._counts: Counter[str] = Counter()

    def frame(self, rows: Rows, sets: Bools, decisions: Decisions | None) -> pl.DataFrame:
        """Return the output for one batch. A row without probabilities has no prediction."""
        sizes = sets.sum(axis=1)
        missing = pl.Series(~np.isfinite(rows.proba.sum(axis=1)))
        top = self._names.gather(rows.proba.argmax(axis=1)).set(missing, None)
        columns = [top, self._spell(sets), pl.Series("size", sizes)]
        self._counts.update(rows=len(sets), members=int(sizes.sum()))
        if rows.labels is not None:
            known = np.flatnonzero(rows.labels >= 0)
            self._counts.update(
                labelled=len(known), hits=int(sets[known, rows.labels[known]].sum())
            )
        if decisions is not None:
            review, audit, label_weight = decisions
            words = pl.Series("decision", ["act", "review"]).gather(review.astype(np.int64))
            columns += [words, pl.Series("audit", audit), pl.Series("label_weight", label_weight)]
            self._counts.update(reviews=int(review.sum()), audits=int(audit.sum()))
        if rows.ids is not None:
            clash = rows.ids.name in (column.name for column in columns)
            columns.insert(0, rows.ids.alias("id") if clash else rows.ids)
        return pl.DataFrame(columns)

    def figures(self) -> dict[str, float | None]:
        """Return the totals so far. A figure that does not apply is None."""
        counts = self._counts
        return {
            "rows": counts["rows"],
            "set_size": counts["members"] / counts["rows"] if counts["rows"] else None,
            "labelled_rows": counts["labelled"],
            "coverage": counts["hits"] / counts["labelled"] if counts["labelled"] else None,
            "reviews": counts.get("reviews"),
            "audits": counts.get("audits"),
        }

    def describe(self) -> str:
        """Say the totals in words."""
        return describe_figures(self.figures())

    def _spell(self, sets: Bools) -> pl.Series:
        """Write each set as a sorted JSON list, which is unambiguous whatever the labels hold."""
        rows, classes = np.nonzero(sets[:, self._order])
        members = pl.DataFrame({"row": rows, "label": self._quoted.gather(classes)})
        joined = members.group_by("row", maintain_order=True).agg(pl.col("label").str.join(", "))
        inner = pl.repeat("", len(sets), eager=True).scatter(joined["row"], joined["label"])
        return ("[" + inner + "]").alias("set")


def load_calibrated(
    source: Path, **settings: Any
) -> Predictor | ConformalIntervals | OnlineIntervals:
    """Load sets or intervals from a .gw file, and refuse `settings` that would change them."""
    online, loaded = settings.pop("online", False), gwfile.load(source)
    if not isinstance(loaded, Predictor | ConformalIntervals | OnlineIntervals):
        raise InputError(
            f"{source} must hold prediction sets or intervals; got a {type(loaded).__name__}."
        )
    if settings or (online and not isinstance(loaded, OnlineSets | OnlineIntervals)):
        name = next(iter(settings), "online")
        raise InputError(f"`{name}` cannot change {source}. Calibrate on a table again.")
    return loaded


def calibrate_sets(
    source: Path, columns: ColumnOptions, table: TableOptions | None, **settings: Any
) -> Predictor:
    """Calibrate on a table. `online=True` asks for a stream."""
    online = settings.pop("online", False)
    check_online_settings(online, settings)
    if online and columns.by is not None:
        raise InputError("`by` does not go with `online=True`. Replay each group's log on its own.")
    held_out = ProbabilityTable(source, columns, table)
    rows = held_out.whole()
    predictor = (OnlineSets if online else ConformalSets)(classes=held_out.classes, **settings)
    named = pl.DataFrame(rows.proba, schema=held_out.names, orient="row")
    with held_out.explaining(rows):
        return predictor.fit(named, held_out.as_classes(rows.labels), **rows.extras)


def make_sets(
    predictor: Predictor,
    data: Path,
    output: Path | None,
    columns: ColumnOptions,
    table: TableOptions | None,
    review: ReviewOptions,
) -> Results:
    """Make a set for each row of `data`, and write them to `output`. A stream learns as it goes."""
    reviewer = _reviewer(predictor, review)
    is_stream = isinstance(predictor, OnlineSets)
    rows = ProbabilityTable(data, columns, table, predictor, needs_labels=is_stream)
    if isinstance(predictor, OnlineSets):
        batches = _replay(predictor, rows, reviewer, review)
    else:
        batches = _predict(predictor, rows, reviewer)
    results = Results(rows.classes)
    write_all((results.frame(*batch) for batch in batches), output)
    return results


def check_online_settings(online: bool, settings: dict[str, Any]) -> None:
    """Refuse a stream's settings where there is no stream."""
    if not online and (names := settings.keys() & {"window", "decay", "feedback", "step"}):
        raise InputError(f"`{min(names)}` needs `online=True`.")


def write_all(frames: Iterator[pl.DataFrame], output: Path | None) -> None:
    """Make every frame, and write them if there is an `output`."""
    if output is not None:
        write_table(frames, output)
    for _ in frames:
        pass


def describe_figures(figures: dict[str, float | None]) -> str:
    """Say the figures of sets or intervals in words, leaving out those that are None."""
    lines = {
        "rows": "Rows: {rows:,}",
        "set_size": "Mean set size: {set_size:.3f}",
        "infinite": "Infinite intervals: {infinite:,}",
        "width": "Mean finite width: {width:.4g}",
        "coverage": "Coverage: {coverage:.1%} of {labelled_rows:,} labelled rows",
        "reviews": "Reviews: {reviews:,}, of which {audits:,} are random audits",
    }
    shown = (line for name, line in lines.items() if figures.get(name) is not None)
    return "\n".join(shown).format(**figures)


def _reviewer(predictor: Predictor, review: ReviewOptions) -> ReviewBudget | None:
    if not isinstance(predictor, OnlineSets) and (review.delay or review.reviewed_only):
        raise InputError("`delay` and `reviewed_only` need `online=True`.")
    if review.budget is None:
        if review != ReviewOptions(delay=review.delay):
            raise InputError("`audit_share`, `rule` and `reviewed_only` need `budget`.")
        return None
    if review.reviewed_only and (review.rule == "several" or not review.audit_share):
        raise InputError("`reviewed_only` needs `rule='confidence'` and an `audit_share` above 0.")
    # Each piece of a stream's log is audited at other positions.
    seed = predictor.to_state().progress.n_issued if isinstance(predictor, OnlineSets) else 0
    return ReviewBudget(
        review.budget, audit_share=review.audit_share, rule=review.rule, random_state=seed
    )


def _predict(
    predictor: ConformalSets, table: ProbabilityTable, reviewer: ReviewBudget | None
) -> Batches:
    def batches() -> Iterator[tuple[Rows, Bools]]:
        for rows in table:
            with table.explaining(rows):
                members = predictor.predict(rows.proba, ids=_ids(predictor, rows), **rows.extras)
            yield rows, members

    chosen = None
    if reviewer is not None:
        # Ranking the whole file takes a pass of its own, which keeps one number a row.
        with warnings.catch_warnings(action="ignore"):
            risks = [reviewer.risks(rows.proba, members) for rows, members in batches()]
        chosen = reviewer.select_by_risk(np.concatenate(risks))
    for rows, members in batches():
        part = slice(rows.first, rows.first + len(members))
        yield rows, members, chosen and Decisions._make(column[part] for column in chosen)


def _replay(
    stream: OnlineSets, log: ProbabilityTable, reviewer: ReviewBudget | None, review: ReviewOptions
) -> Batches:
    for rows in log:
        with log.explaining(rows):
            decisions = reviewer.replay(rows.proba) if reviewer and review.reviewed_only else None
            members = stream.replay(
                rows.proba,
                log.as_classes(rows.labels),
                review.delay,
                label_weights=decisions.label_weight if decisions else 1.0,
                ids=_ids(stream, rows),
                **rows.extras,
            )
            if reviewer and not decisions:
                decisions = reviewer.replay(rows.proba, members)
        yield rows, members, decisions


def _ids(predictor: Predictor, rows: Rows) -> Array | None:
    return rows.ids.to_numpy() if predictor.randomized and rows.ids is not None else None

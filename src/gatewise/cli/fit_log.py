"""`gatewise fit` on a log of models that already ran: learn a router or a ladder."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gatewise.cli.fit_input import Tables, read_tables
from gatewise.cli.fit_options import Log, Request
from gatewise.io.tables import Kind
from gatewise.routing.base import CertifiedGate
from gatewise.routing.ladder import Ladder, check_models, safe_by_quality
from gatewise.routing.ladder_search import spending
from gatewise.routing.router import Router
from gatewise.stats.arrays import Floats


@dataclass(frozen=True)
class Money:
    """The mean cost of a calibration row, with routing and with the reference alone."""

    routed_cost: float
    reference_cost: float

    def describe(self) -> str:
        costs = (
            f"{1000 * self.routed_cost:.4g} for 1,000 calibration rows, against "
            f"{1000 * self.reference_cost:.4g} with the reference alone"
        )
        if self.routed_cost >= self.reference_cost:
            return f"Routing saves no money here: {costs}."
        return f"Money saved: {1 - self.routed_cost / self.reference_cost:.1%} ({costs})."


def fit_log(request: Request, log: Log) -> tuple[CertifiedGate, Tables, Money | None]:
    if log.safe is not None:
        if log != Log(safe=log.safe) or request.tolerance is not None:
            raise ValueError("--safe takes the place of --models, its options and --tolerance.")
        tables = read_tables(request, {log.safe: "flag"}, all_columns=not request.columns.prompt)
        router = Router(**request.gate_params())
        return router.fit(**tables.arguments(X=tables.features, safe=log.safe)), tables, None

    models = check_models(log.models)
    quality, cost = (
        _columns("--quality", log.quality or "{}", models),
        _columns("--cost", log.cost, models),
    )
    confidence = _columns("--confidence", log.confidence, models[:-1])
    if log.prices and (cost or len(log.prices) != len(models) or min(log.prices) < 0):
        raise ValueError(
            "--prices takes the place of --cost, with a price of 0 or more for each model."
        )
    outcomes: dict[str, Kind] = dict.fromkeys(quality.values(), "infer")
    outcomes |= dict.fromkeys(cost.values(), "number")
    tables = read_tables(
        request, outcomes, dict.fromkeys(confidence.values(), "number"), all_columns=False
    )

    def qualities(rows: pl.DataFrame) -> dict[str, Any]:
        if text := [name for name in quality.values() if rows[name].dtype == pl.String]:
            raise ValueError(f"Column {text[0]!r} must hold numbers, or yes and no.")
        return {model: rows[name].cast(pl.Float64) for model, name in quality.items()}

    def costs(rows: pl.DataFrame) -> dict[str, Any]:
        prices: dict[str, Any] = {
            m: np.full(len(rows), price) for m, price in zip(models, log.prices, strict=False)
        }
        return prices or {model: rows[name] for model, name in cost.items()}

    tolerance, rows = request.tolerance or 0.0, tables.rows
    if len(models) > 2:
        _refuse_for_ladder(request, priced=bool(costs(rows)))
        ladder = Ladder(models, confidence=confidence, tolerance=tolerance, **request.params())
        ladder.fit(quality=qualities(rows), cost=costs(rows), **tables.arguments(X=tables.features))
        held = tables.calibration_rows(ladder)
        spent, full = (
            ladder.spending(held, costs(held)),
            np.mean(np.asarray(costs(held)[models[-1]])),
        )
        return ladder, tables, Money(float(spent.mean()), float(full))

    def with_safe(part: pl.DataFrame) -> pl.DataFrame:
        return part.with_columns(
            pl.Series("\0safe", safe_by_quality(_table(qualities(part)), tolerance)[:, 0])
        )

    held_out = None if tables.held_out is None else with_safe(tables.held_out)
    tables, saving = replace(tables, rows=with_safe(rows), held_out=held_out), None
    if costs(rows):
        saving = _table(costs(rows)) @ [0.0 if confidence else -1.0, 1.0]
    router = Router(**request.gate_params())
    router.fit(
        **tables.arguments(X=tables.features, safe="\0safe"),
        saving=saving,
        hints=_table(qualities(rows)),
    )
    if saving is None:
        return router, tables, None
    held = tables.calibration_rows(router)
    paid = _table(costs(held))
    spent = spending(
        np.zeros(len(held), int), router.route(held), paid, np.array([bool(confidence)])
    )
    return router, tables, Money(float(spent.mean()), float(paid[:, 1].mean()))


def _columns(flag: str, pattern: str | None, models: list[str]) -> dict[str, str]:
    if pattern is not None and "{}" not in pattern and len(models) > 1:
        raise ValueError(f"{flag} must have {{}} where a model's name goes; got {pattern!r}.")
    return {} if pattern is None else {model: pattern.replace("{}", model) for model in models}


def _table(by_model: dict[str, Any]) -> Floats:
    return np.column_stack(list(by_model.values()))


def _refuse_for_ladder(request: Request, priced: bool) -> None:
    holdout = request.holdout
    if not priced:
        raise ValueError("To choose among more than two models, pass --cost or --prices.")
    if holdout.calibration or holdout.certify_by or holdout.recalibration or request.gate != "auto":
        raise ValueError(
            "--calibration, --certify-by, --recalibration and --gate are for two models."
        )

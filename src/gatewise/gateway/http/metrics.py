"""The gateway's figures for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gatewise.gateway.figures.status import Standing, Status

_STANDING: dict[str, tuple[str, Callable[[Standing], float]]] = {
    "routing": ("1 while a certificate is in force.", lambda s: s.state == "routing"),
    "alarm": ("1 from an alarm until a new certificate.", lambda s: s.state == "alarm"),
    "warnings": ("Warnings short of an alarm.", lambda s: len(s.warnings)),
    "comparisons_judged": ("Comparisons that the next attempt has.", lambda s: s.judged),
    "comparisons_needed": ("Comparisons that the next attempt takes.", lambda s: s.needed),
    "comparisons_waiting": ("Comparisons without a verdict.", lambda s: s.waiting),
}


def render(status: Status) -> str:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry).decode()


class _StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield GaugeMetricFamily(
            "gatewise_ledger_failing", "1 while writes fail.", bool(status.ledger_problem)
        )
        yield GaugeMetricFamily("gatewise_budget_used_dollars", "Today's.", status.budget_used)
        for name, (meaning, figure) in _STANDING.items():
            gauge = GaugeMetricFamily(f"gatewise_{name}", meaning, labels=["route", "app"])
            for standing in status.routes:
                gauge.add_metric([standing.route, standing.app], figure(standing))
            yield gauge
        yield from self._figures("route", "gatewise")
        yield from self._figures("app", "gatewise_app")

    def _figures(self, label: str, prefix: str) -> Iterator[Metric]:
        chats = CounterMetricFamily(f"{prefix}_chats", "Requests.", labels=[label, "reason"])
        spent = CounterMetricFamily(f"{prefix}_spent_dollars", "Paid.", labels=[label, "purpose"])
        baseline, saved, quality = (
            GaugeMetricFamily(f"{prefix}_{name}", meaning, labels=[label, *more])
            for name, meaning, *more in (
                ("baseline_dollars", "What the reference alone would have cost."),
                ("saved_dollars", "The baseline less all that was spent."),
                ("quality_change", "The mean change, and a 95% interval.", "estimate"),
            )
        )
        for key, figures in getattr(self._status, f"by_{label}").items():
            for reason, count in figures.reasons.items():
                chats.add_metric([key, reason], count)
            for purpose, dollars in figures.spent_on.items():
                spent.add_metric([key, purpose], dollars)
            baseline.add_metric([key], figures.baseline)
            saved.add_metric([key], figures.saved)
            for estimate in ("mean", "low", "high") if figures.quality else ():
                quality.add_metric([key, estimate], getattr(figures.quality, estimate))
        yield from (chats, spent, baseline, saved, quality)

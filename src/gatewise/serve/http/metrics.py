"""The server's figures for Prometheus. They are read when scraped, and cost a request nothing."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gatewise.serve.service import Service

_COUNTERS = {
    "decisions": ("route", "Rows decided since the start."),
    "feedback": ("status", "Feedback acknowledged since the start."),
    "chats": ("reason", "Chats, by why their upstream was chosen."),
    "errors": ("status", "Requests that got an error, by HTTP status."),
}
_GAUGES = {
    "router": {
        "labels": "Audited, routed rows with an outcome, under this certificate.",
        "violations": "How many of them were unsafe.",
        "routed_share": "The share of audited rows that is routed.",
        "mean_degradation": "The quality that routing loses a row, by the audits.",
        "waiting": "Audits that wait for an outcome.",
        "expired": "Audits that got none in time.",
        "evidence": "The monitor's statistic.",
        "patience": "The evidence that raises the alarm.",
        "recalibration_labels": "Outcomes gathered since the alarm.",
        "recalibration_rows": "How many a recalibration takes.",
    },
    "sets": {
        "rows": "Sets or intervals issued from this file.",
        "labels": "Labels counted.",
        "coverage": "The weighted share of labels that were in their set or interval.",
        "reviews": "Rows sent to review.",
        "waiting": "Rows that wait for a label.",
    },
}


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        for name, (label, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"gatewise_{name}", meaning, labels=[label])
            for (counted, value), count in self._service.counts.items():
                if counted == name:
                    counter.add_metric([value], count)
            yield counter
        status = self._service.status()
        yield _gauge("ledger_failing", "1 while writes fail.", bool(status.ledger_problem))
        if status.router is not None:
            yield _gauge("alarm", "1 while all goes to the reference.", bool(status.router.alarm))
            yield _gauge("warnings", "Warnings short of an alarm.", len(status.router.warnings))
        for part, gauges in _GAUGES.items():
            for name, meaning in gauges.items():
                if (figure := getattr(getattr(status, part), name, None)) is not None:
                    yield _gauge(f"{part}_{name}", meaning, figure)


def registry_of(service: Service) -> CollectorRegistry:
    """Return the service's figures, and the process's memory and time."""
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(service))
    ProcessCollector(registry=registry)
    return registry


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"gatewise_{name}", meaning, value)

"""How soon the monitor notices a change, how rarely it errs, and its speed beside MAPIE's."""

import argparse

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring

import gatewise as gw
from benchmarks.harness import print_table, race, resume

ALPHA, HEALTHY, HISTORY = 0.1, 0.05, 10_000


def delays(rate: float, runs: int = 2000) -> list[float]:
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        monitor = gw.RiskMonitor(ALPHA)
        monitor.update(rng.random(HISTORY) < HEALTHY)
        monitor.update(rng.random(50_000) < rate)
        found.append((monitor.alarm_at or np.inf) - HISTORY)
    return np.quantile(found, [0.5, 0.9], method="higher").tolist()


def false_alarms(rate: float, runs: int = 2000) -> float:
    rng = np.random.default_rng(1)
    return np.mean([gw.RiskMonitor(ALPHA).update(rng.random(100_000) < rate) for _ in range(runs)])


def tell_mapie(monitor: RiskMonitoring, violated: np.ndarray) -> bool:
    """Its risk "accuracy" counts wrong predictions."""
    monitor.update(violated.astype(int), np.zeros(len(violated), int))
    return monitor.harmful_shift_detected


def mapie_monitor() -> RiskMonitoring:
    return RiskMonitoring("accuracy", threshold=ALPHA, warn=False)


def mapie_delay(runs: int = 5) -> float:
    """One update gives its bound after every label, so the first crossing can be read off."""
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        monitor = mapie_monitor()
        tell_mapie(monitor, rng.random(HISTORY + 6000) < np.repeat([HEALTHY, 0.3], [HISTORY, 6000]))
        crossed = np.flatnonzero(monitor.online_risk_lower_bound_sequence_history > ALPHA)
        found.append(crossed[0] + 1 - HISTORY if len(crossed) else np.inf)
    return float(np.median(found))


def seconds_an_update(history: int) -> dict[str, float]:
    violated = np.random.default_rng(2).random(history) < HEALTHY
    ours, theirs, safe = gw.RiskMonitor(ALPHA), mapie_monitor(), np.array([False])
    ours.update(violated)
    tell_mapie(theirs, violated)
    timed = race(
        {
            "gatewise": lambda: [ours.update(False) for _ in range(10_000)],
            "MAPIE": lambda: tell_mapie(theirs, safe),
        }
    )
    return timed | {"gatewise": timed["gatewise"] / 10_000}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = [
        [f"{rate:.0%}", *resume("monitor_alarms", f"delay {rate}", lambda r=rate: delays(r))]
        for rate in (0.12, 0.15, 0.2, 0.3, 0.5)
    ]
    rows.append(["30%, MAPIE", resume("monitor_alarms", "delay mapie", mapie_delay), ""])
    print_table(["Rate after the change", "Median labels", "90th percentile"], rows)
    rows = [
        [f"{rate:.0%}", resume("monitor_alarms", f"false {rate}", lambda r=rate: false_alarms(r))]
        for rate in (0.08, 0.09, 0.1)
    ]
    print_table(["True rate", "Share of runs with an alarm in 100,000 labels"], rows)
    rows = []
    for history in (100, HISTORY):
        took = resume("monitor_alarms", f"speed {history}", lambda n=history: seconds_an_update(n))
        ours, theirs = took["gatewise"], took["MAPIE"]
        rows.append(
            [history, f"{ours * 1e6:.2f} µs", f"{theirs * 1e3:.1f} ms", f"{theirs / ours:,.0f}×"]
        )
    print_table(["Labels so far", "gatewise", "MAPIE", "Ratio"], rows)


if __name__ == "__main__":
    main()

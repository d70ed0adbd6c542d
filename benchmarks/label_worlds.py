"""Made-up files with known truth, on which the promises of `gw.label` are simulated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import gatewise as gw


class World(NamedTuple):
    """Row i is a copy of item `X[i]`. The other arrays have an entry for each row."""

    X: np.ndarray
    truth: np.ndarray
    cheap: np.ndarray
    confidence: np.ndarray

    def label(self, seed: int, **arguments: object) -> gw.Labelling:
        truth_of = dict(zip(self.X.tolist(), self.truth.tolist(), strict=True))
        return gw.label(
            self.X,
            lambda items: [truth_of[item] for item in items.tolist()],
            cheap_answers=self.cheap,
            cheap_confidence=self.confidence,
            random_state=seed,
            **arguments,
        )


def _world(rng: np.random.Generator, n_rows: int, risk: Callable, share: float = 0.3) -> World:
    """Two classes. The cheap answer is wrong with a `risk` that depends on its confidence."""
    confidence, truth = rng.random(n_rows), rng.random(n_rows) < share
    cheap = truth ^ (rng.random(n_rows) < risk(confidence))
    return World(np.arange(n_rows), truth.astype(int), cheap.astype(int), confidence)


def calibrated(rng: np.random.Generator, n_rows: int) -> World:
    return _world(rng, n_rows, lambda confidence: 0.5 * (1 - confidence) ** 2)


def confidently_wrong(rng: np.random.Generator, n_rows: int) -> World:
    return _world(rng, n_rows, lambda c: np.where(c > 0.85, 0.9, 0.3 * (1 - c) ** 4))


def all_tied(rng: np.random.Generator, n_rows: int) -> World:
    """The file is also sorted, with the cheap model's errors first."""
    _, truth, cheap, _ = _world(rng, n_rows, lambda _: 0.15)
    order = np.argsort(truth == cheap, kind="stable")
    return World(np.arange(n_rows), truth[order], cheap[order], np.ones(n_rows))


def with_copies(rng: np.random.Generator, n_rows: int) -> World:
    """Items are copied by a heavy-tailed law, and those with many copies are more often wrong."""
    n_items = n_rows // 2
    weight = 1 + rng.pareto(1.5, n_items)
    items = _world(rng, n_items, lambda _: np.where(weight > 3, 0.4, 0.05))
    rows = rng.choice(n_items, n_rows, p=weight / weight.sum())
    return World(*(column[rows] for column in items))


def rare_class(rng: np.random.Generator, n_rows: int) -> World:
    """The cheap model misses a quarter of 4% positives, however sure it is."""
    world = _world(rng, n_rows, lambda _: 0.01, share=0.04)
    return world._replace(cheap=world.cheap * (rng.random(n_rows) < 0.75))


WORLDS = (calibrated, confidently_wrong, all_tied, with_copies, rare_class)


def agreement(labels: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(labels == truth))


def recall_and_precision(found: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Either is 1 where it would divide by nothing."""
    n_true = np.count_nonzero(found & positive)
    return tuple(n_true / n if n else 1.0 for n in map(np.count_nonzero, (positive, found)))


def keeps_promise(result: gw.Labelling, truth: np.ndarray, promise: dict) -> bool:
    if "agreement" in promise:
        return agreement(result.labels, truth) >= promise["agreement"]
    positive = promise["positive"]
    recall, precision = recall_and_precision(result.labels == positive, truth == positive)
    return recall >= promise.get("recall", 1) and precision >= promise.get("precision", 1)

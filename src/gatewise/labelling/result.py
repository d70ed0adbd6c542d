"""What labelling returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gatewise.core.errors import InputError
from gatewise.core.labels import class_array
from gatewise.core.promises import asked_levels
from gatewise.labelling.items import take
from gatewise.labelling.journal import Reply
from gatewise.labelling.promises import Agreement, FilePromise
from gatewise.routing.estimators import RoutedClassifier
from gatewise.stats.arrays import Array, Bools, Ints


@dataclass(frozen=True)
class FileCertificate:
    """A promise about one file's labels, which holds with probability at least 1 − `delta`.

    `n_sampled` guesses were checked at random, and `n_errors` of those were wrong. On
    `n_unreadable` rows the reference's answer was no label, and those have none.
    """

    promise: FilePromise
    delta: float
    n_rows: int
    n_sampled: int
    n_errors: int
    n_unreadable: int

    @property
    def statement(self) -> str:
        claim = (
            f"With {100 * (1 - self.delta):.10g}% confidence, {self.promise.claim(self.n_rows)}."
        )
        if not self.n_unreadable:
            return claim
        return f"{claim} On {self.n_unreadable:,} of them it was unreadable, so there is no label."

    def __str__(self) -> str:
        return self.statement


class RouterData(NamedTuple):
    """What a router for new rows is fitted on. The `labels` of the `training` rows owe nothing to
    the `calibration` rows. `settings` are arguments for the router."""

    X: Any
    training: Ints
    labels: Array
    calibration: Ints
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Labelling:
    """A label for each row of X, in its order.

    Attributes:
        labels: None where there is none.
        labelled_by: "reference", "cheap" or "local", or "" where nobody has answered.
        certificate: None if the job stopped early. The guesses then keep no promise.
        calls: How many calls the reference got, in this run and those that it resumed.
    """

    labels: Array
    labelled_by: Array
    certificate: FileCertificate | None
    calls: int
    replies: dict[bytes, Reply] = field(kw_only=True)
    router_data: RouterData | None = field(kw_only=True)

    @property
    def asked(self) -> Bools:
        """Which rows have the reference's own answer, or that of a copy."""
        return np.asarray(self.labelled_by == "reference")

    @property
    def unreadable(self) -> Bools:
        """Which rows were asked, and got no label."""
        return np.asarray(self.asked & ~_has_label(self.labels))

    @property
    def counts(self) -> dict[str, int]:
        """How many rows each model has labelled, and how many "nobody" has."""
        counts = Counter(self.labelled_by.tolist())
        return {name or "nobody": count for name, count in counts.most_common()}

    def fit_router(self, reference: Any = None, **params: Any) -> RoutedClassifier:
        """Train a local model on these labels, and certify it for new rows. It makes no call.

        Args:
            reference: What is to answer the new rows that escalate, if it is at hand.
            params: Arguments of `RoutedClassifier`. With no promise among them, it promises the
                file's `agreement`, or after a filter the default `max_drop`.
        """
        if self.router_data is None or self.certificate is None:
            raise InputError("A router needs a finished job that was given a `calibration_size`.")
        X, training, labels, calibration, settings = self.router_data
        promise = self.certificate.promise
        if isinstance(promise, Agreement) and promise.share < 1 and not asked_levels(params):
            params["max_drop"] = round(1 - promise.share, 12)
        known, calibration = _has_label(labels), calibration[~self.unreadable[calibration]]
        return RoutedClassifier(reference, **(settings | params)).fit(
            take(X, training[known]),
            answers=class_array(labels[known].tolist()),
            X_cal=take(X, calibration),
            answers_cal=class_array(self.labels[calibration].tolist()),
        )

    def __repr__(self) -> str:
        shares = ", ".join(f"by {name} {count:,}" for name, count in self.counts.items())
        verdict = self.certificate or "The job stopped early, and nothing is certified."
        return f"{len(self.labels):,} rows, {self.calls:,} calls; labelled {shares}.\n{verdict}"


def _has_label(labels: Array) -> Bools:
    return np.array([label is not None for label in labels.tolist()], bool)

"""What routing does to the quality of the answers, as measured on some rows."""

import msgspec
import numpy as np

from gatewise.core.labels import rows_by_label
from gatewise.core.outcomes import Outcomes, of_model
from gatewise.core.task import Task
from gatewise.stats.arrays import Array, Ints, Label

MOST_CLASSES_SHOWN = 10


class Change(msgspec.Struct, frozen=True):
    """A mean with routing, and with the reference alone."""

    routed: float
    reference: float

    @classmethod
    def of(cls, values: Array, answering: Ints) -> "Change":
        """Take the means of (rows, models) `values`, given the model that answers each row."""
        return cls(float(of_model(values, answering).mean()), float(values[:, -1].mean()))

    @property
    def growth(self) -> float:
        """The change as a share of the reference's value."""
        return self.routed / self.reference - 1 if self.reference else 0.0


class Recall(msgspec.Struct, frozen=True):
    """Of a class's `n_rows`, the reference is right on `n_caught`. Routing loses and wins some."""

    label: Label
    n_rows: int
    n_caught: int
    n_lost: int
    n_won: int

    @property
    def change(self) -> Change:
        n_right = self.n_caught - self.n_lost + self.n_won
        return Change(n_right / max(self.n_rows, 1), self.n_caught / max(self.n_rows, 1))


class Effect(msgspec.Struct, frozen=True):
    """A measurement, not a certificate. Print it for a few lines.

    Attributes:
        measure: What `overall` is of, such as "accuracy" or "mean error". No error is capped.
        recalls: Each class's recall, for the class that loses most first.
        targets: Each target's mean error, if there are several.
        log_loss: Of the probabilities, where the reference gives them. Without labels it is
            measured against the reference's.
        direct: The `measure` of a small model that was trained on the labels, with no routing.
    """

    measure: str
    overall: Change
    recalls: tuple[Recall, ...] = ()
    targets: tuple[Change, ...] = ()
    log_loss: Change | None = None
    direct: float | None = None

    @property
    def lost(self) -> float:
        """How much worse the measure is with routing: a difference, or for errors a share."""
        if self.is_error:
            return self.overall.growth
        return self.overall.reference - self.overall.routed

    @property
    def is_error(self) -> bool:
        return self.measure in ("mean error", "mean loss")

    @property
    def class_measure(self) -> str:
        """What `recalls` are. Outcomes that only compare two answers show no true recall."""
        return "Unharmed share" if self.measure in ("safe share", "change in quality") else "Recall"

    def spell(self, value: float) -> str:
        """Write a value of the measure."""
        if self.is_error or self.measure.endswith("quality"):
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
        return f"{value:.2%}"

    def describe(self) -> str:
        def line(name: str, change: Change) -> str:
            growth = f" ({change.growth:+.1%})" if self.is_error and change.reference else ""
            routed, reference = self.spell(change.routed), self.spell(change.reference)
            return f"{name}: {routed} with routing{growth}, {reference} with the reference alone."

        lines = [line(self.measure.capitalize(), self.overall)]
        lines += [line(f"  Target {j}", change) for j, change in enumerate(self.targets)]
        for recall in self.recalls[:MOST_CLASSES_SHOWN]:
            routed, reference = msgspec.structs.astuple(recall.change)
            lines.append(
                f"  {self.class_measure} of {recall.label!r} ({recall.n_rows:,} rows): "
                f"{routed:.1%} with routing, {reference:.1%} without."
            )
        if (n_more := len(self.recalls) - MOST_CLASSES_SHOWN) > 0:
            lines.append(f"  The other {n_more:,} classes lose no more than these.")
        if self.log_loss is not None:
            routed, reference = msgspec.structs.astuple(self.log_loss)
            name = "Log loss" + (" against the reference" if self.measure == "agreement" else "")
            lines.append(f"  {name}: {routed:.3f} with routing, {reference:.3f} without.")
        if self.direct is not None:
            lines.append(f"A small model trained directly, uncertified: {self.spell(self.direct)}.")
        return "\n".join(lines)

    __str__ = describe


def measure_effect(task: Task, outcomes: Outcomes, answering: Ints) -> Effect:
    """Compare the reference alone with the models that `answering` names for each row."""
    recalls, truth, right = [], outcomes.truth, outcomes.right
    if truth is not None and right is not None:
        routed, alone = of_model(right, answering), right[:, -1]
        for label, rows in rows_by_label(truth).items():
            counts = (alone[rows], alone[rows] & ~routed[rows], routed[rows] & ~alone[rows])
            recalls.append(Recall(label, len(rows), *(int(flags.sum()) for flags in counts)))
    recalls = sorted((r for r in recalls if r.label is not None), key=lambda r: r.change.growth)
    targets = () if outcomes.errors is None else np.moveaxis(outcomes.errors, -1, 0)
    return Effect(
        task.measure_name,
        Change.of(task.as_measure(outcomes.quality), answering),
        tuple(recalls),
        tuple(Change.of(errors, answering) for errors in targets),
        None if outcomes.log_loss is None else Change.of(outcomes.log_loss, answering),
    )

"""The result of calibration: which rows may be routed, and what is then guaranteed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_rate, listed
from gatewise.core.effect import Effect
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels
from gatewise.core.promises import AnyPromise
from gatewise.core.promises.base import percent
from gatewise.stats.arrays import Bools, Floats, Label


@dataclass(frozen=True)
class Certificate:
    """A threshold on a gate's score, and what it guarantees. Print it to read the guarantee.

    With probability at least 1 − `delta` over the calibration rows, routing the new rows that score
    `threshold` or more keeps the `promises`. That assumes that calibration rows and new rows are
    independent draws from one distribution, and that no model saw the former.

    If it is certified `by` a column, each of the `groups` has a certificate of its own in `parts`,
    and the counts are their sums. A group that is unseen or `too_small` goes to the reference.

    `effect` is what routing did to the quality of the calibration rows, and `guarded` says why
    fewer rows are routed than the promises allow, if so. If none is, `refused_by` names any guard
    that is the cause. Where a list of levels was certified together, this is the certificate at one
    `level`; see `options` and `select`.
    """

    promises: tuple[AnyPromise, ...]
    delta: float
    n_calibration: int
    threshold: float = math.inf
    n_routed: int = 0
    n_violations: int = 0
    advice: str = ""
    population: str = "rows"
    notes: tuple[str, ...] = ()
    by: str | None = None
    groups: tuple[Label, ...] = ()
    parts: tuple["Certificate", ...] = ()
    too_small: tuple[Label, ...] = ()
    effect: Effect | None = None
    guarded: str = ""
    level: float | None = None
    alternatives: tuple["Certificate", ...] = ()
    refused_by: str | None = None

    state_type: ClassVar[Any]

    def __post_init__(self) -> None:
        check_rate("delta", self.delta)
        counted = 0 <= self.n_violations <= self.n_routed <= self.n_calibration
        if not counted or len(self.groups) != len(self.parts):
            raise ValueError("The certificate's counts contradict each other.")

    @property
    def levels(self) -> dict[str, float]:
        """Each promise's level, by the name of its argument."""
        return {promise.name: promise.level for promise in self.promises}

    @property
    def alpha(self) -> float | None:
        """The allowed share of unsafe rows among those routed, if that is promised."""
        return self.levels.get("alpha")

    @property
    def options(self) -> "Options":
        """The certificate at each level of a list, the strictest first. Print it for a table."""
        return Options({option.level: self.select(option.level) for option in self.alternatives})

    def select(self, level: float | None) -> "Certificate":
        """Return the certificate at another of the levels that were certified together."""
        levels = [option.level for option in self.alternatives]
        if level not in levels:
            raise InputError(
                f"The level must be one of those that were certified together ({listed(levels)}); "
                f"got {level!r}."
            )
        shared = {
            name: getattr(self, name) for name in ("population", "notes", "by", "alternatives")
        }
        return self.from_state(replace(self.alternatives[levels.index(level)], **shared))

    @property
    def certified(self) -> bool:
        """Whether any row may be routed."""
        return self.n_routed > 0

    @property
    def routed_share(self) -> float:
        """The share of calibration rows that is routed."""
        return self.n_routed / max(self.n_calibration, 1)

    @cached_property
    def by_group(self) -> dict[Any, "Certificate"]:
        """Each group's certificate. Without groups, all rows are the one group None."""
        return {None: self} if self.by is None else dict(zip(self.groups, self.parts, strict=True))

    @cached_property
    def cutoff(self) -> float:
        """The threshold, or NaN if nothing is certified: `score >= cutoff` is the routing rule."""
        return self.threshold if self.certified else math.nan

    def cutoffs(self, groups: ArrayLike) -> Floats:
        """Return the `cutoff` of each row's group, and NaN for a group without one."""
        cutoffs: Floats = np.array([*(part.cutoff for part in self.parts), math.nan])
        return cutoffs.take(self._group_index.positions(as_labels("groups", groups)))

    def route(self, scores: ArrayLike, groups: ArrayLike | None = None) -> Bools:
        """Return True where the cheap model may answer. A NaN score goes to the reference."""
        values = np.asarray(scores, dtype=np.float64)
        if (groups is None) != (self.by is None):
            raise InputError("Pass groups if, and only if, each group has its own certificate.")
        if groups is None:
            return values >= self.cutoff
        if values.shape != (cutoffs := self.cutoffs(groups)).shape:
            raise InputError(f"groups has {len(cutoffs):,} values for {values.size:,} scores.")
        return values >= cutoffs

    @property
    def statement(self) -> str:
        """The guarantee and its assumption, in one sentence."""
        if not self.certified:
            return "Nothing is certified, so every row goes to the reference."
        scope, rows = "", self.population
        draws = f"new ones and the {self.n_calibration:,} used for calibration"
        if self.by is not None:
            scope, draws = f"for every {self.by} at once, ", f"each group's new {rows} and its"
            draws, rows = f"{draws} calibration {rows}", "rows"
        claims = ", and ".join(promise.claim(rows) for promise in self.promises)
        return (
            f"With {percent(1 - self.delta)} confidence, {scope}{claims}, provided that {draws} "
            "are independent draws from one distribution."
        )

    @property
    def detail(self) -> str:
        """What calibration found, or why it found nothing; a line for each group."""
        if self.by is None:
            unsafe = "" if self.alpha is None else f"; {self.n_violations:,} of them are unsafe"
            return (
                self.advice
                or (
                    f"Threshold {self.threshold:.6g} routes {self.n_routed:,} of "
                    f"{self.n_calibration:,} calibration rows ({self.routed_share:.1%}){unsafe}. "
                    f"{self.guarded}"
                ).strip()
            )
        lines = [f"{self.by} {group!r}: {part.detail}" for group, part in self.by_group.items()]
        if self.too_small:
            needed = max(p.rows_needed(self.delta / (len(self.parts) + 1)) for p in self.promises)
            lines.append(
                f"Groups with fewer than the {needed:,} calibration rows that one more certificate "
                f"takes go to the reference ({len(self.too_small):,} in all): "
                f"{listed(self.too_small)}."
            )
        return "\n".join(lines)

    def describe(self) -> str:
        """Return the statement, the detail, the effect on quality, and any options and notes."""
        lines = [self.statement, self.detail]
        if self.effect is not None and self.certified:
            lines.append(self.effect.describe())
        if self.alternatives:
            lines.append(f"These levels are certified together, and {self.level:g} is in use:")
            lines.append(str(self.options))
        return "\n".join([*lines, *self.notes])

    __str__ = describe

    def to_state(self) -> "Certificate":
        return self

    @staticmethod
    def from_state(state: "Certificate") -> "Certificate":
        kind = Certificate if state.by is None else GroupCertificates
        return kind(**{field.name: getattr(state, field.name) for field in fields(state)})

    @cached_property
    def _group_index(self) -> LabelIndex:
        return LabelIndex(self.groups)


Certificate.state_type = Certificate


class Options(dict[Any, Certificate]):
    """Maps each level of a list to its certificate. With probability 1 − δ all of them hold."""

    def __str__(self) -> str:
        effects = [option.effect for option in self.values() if option.effect is not None]
        lines = [f"{'level':>8}{'routed':>9}  {effect.measure}" for effect in effects[:1]]
        for (level, option), effect in zip(self.items(), effects, strict=False):
            routed, alone = (
                effect.spell(x) for x in (effect.overall.routed, effect.overall.reference)
            )
            lines.append(f"{level:>8g}{option.routed_share:>9.1%}  {routed}, against {alone}")
        return "\n".join(lines)

    __repr__ = __str__


class GroupCertificates(Certificate, Mapping[Label, Certificate]):
    """A certificate by group, which maps each group to its own. All of them hold at once."""

    def __getitem__(self, group: Label) -> Certificate:
        return self.by_group[group]

    def __iter__(self) -> Iterator[Label]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

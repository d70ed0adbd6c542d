"""The routing rule that calibration issues: from a gate's raw scores to decisions."""

from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from gatewise.runtime.schema import Rows, Schema
from gatewise.stats.arrays import Bools, Floats
from gatewise.stats.certificate import Certificate, certify
from gatewise.stats.groups import GroupCertificates, certify_groups
from gatewise.stats.recalibration import Recalibrator


class Rule(msgspec.Struct, frozen=True, eq=False):
    """One certificate for all rows, or one for each group of a column; never both."""

    overall: Certificate | None = None
    by_group: GroupCertificates | None = None
    recalibrator: Recalibrator | None = None

    def __post_init__(self) -> None:
        if (self.overall is None) == (self.by_group is None):
            raise ValueError("A rule holds either one certificate or one for each group.")

    @classmethod
    def issue(
        cls,
        raw_scores: Floats,
        safe: Bools,
        rows: Rows,
        levels: dict[str, float],
        certify_by: str | int | None,
        recalibrator: Recalibrator | None,
        wording: dict[str, Any],
    ) -> Self:
        """Certify at `levels` (alpha and delta); `wording` fills the certificate's sentence."""
        scores = raw_scores if recalibrator is None else recalibrator(raw_scores)
        if certify_by is None:
            return cls(replace(certify(scores, safe, **levels), **wording), None, recalibrator)
        position = group_column(rows.schema, certify_by)
        column = rows.schema.columns[position]
        certificates = certify_groups(
            scores, safe, column.decode(rows.matrix[:, position]), **levels
        )
        return cls(None, replace(certificates, by=column.name, **wording), recalibrator)

    def apply(self, raw_scores: Floats, rows: Rows) -> tuple[Floats, Bools]:
        """Return the scores as users see them, and which rows are routed."""
        scores = raw_scores if self.recalibrator is None else self.recalibrator(raw_scores)
        if self.overall is not None:
            return scores, scores >= self.overall.cutoff
        assert self.by_group is not None
        position = group_column(rows.schema, self.by_group.by)
        codes, group = np.unique(rows.matrix[:, position], return_inverse=True)
        cutoffs = self.by_group.cutoffs(rows.schema.columns[position].decode(codes))
        return scores, scores >= cutoffs[group]


def group_column(schema: Schema, by: str | int) -> int:
    """Return the position of the column that `certify_by` names."""
    if str(by) in schema.names:
        return schema.names.index(str(by))
    if isinstance(by, int) and 0 <= by < len(schema.names):
        return by
    raise ValueError(f"certify_by must be a column of X ({', '.join(schema.names)}); got {by!r}.")

"""Training the gates for models that the user runs, from a log of how they did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from gatewise.core.logged import logged_outcomes
from gatewise.core.promises import AnyPromise, make_options
from gatewise.core.task import Task
from gatewise.runtime.stages import Model, Stage
from gatewise.stats.arrays import Floats, Ints
from gatewise.training.calibration import Request
from gatewise.training.fitting.linear import observed
from gatewise.training.fitting.text import Corpus, EmbeddingSource, fit_cues
from gatewise.training.forecasts import Forecaster, by_mean
from gatewise.training.gates import GateData, as_gate, make_gate
from gatewise.training.model_choice import MOST_ROWS, ChoiceSearch, risks_of
from gatewise.training.samples import Sample

N_SUMMARIES = 3


@dataclass(frozen=True)
class LogTraining:
    """Trains the gate between two `models`, or the choice among more.

    `request` is what will be certified. A sample's `extras` may hold the `cost` (rows, models), a
    `saving`, `hints`, `labels` and a `weight`.
    """

    models: Sequence[Model]
    task: Task
    gate: Any
    embedding: EmbeddingSource
    request: Request
    rng: np.random.Generator
    report: Callable[[str], None]

    @property
    def _options(self) -> list[tuple[AnyPromise, ...]]:
        """The promises at each level, the strictest first."""
        return list(make_options(self.request.levels, self.task).values())

    def run(self, sample: Sample, n_calibration: int) -> tuple[Stage, ...]:
        if len(self.models) > 2:
            weights = sample.extras.get("weight")
            if weights is not None:  # thin the rows as calibration will
                sample = sample.by_weight(float(weights.max()), self.rng)
                n_calibration = round(n_calibration * len(sample) / len(weights))
            sample = sample.at_most(MOST_ROWS, self.rng)
        ranks, reads_text = sample.ranks(self.rng), sample.rows.schema.text_positions
        corpus = (
            Corpus.read(sample.rows, self.embedding)
            if reads_text and isinstance(self.gate, str)
            else None
        )
        seed = int(self.rng.integers(2**31))
        self.report(f"Training the gate on {len(sample):,} rows")
        if len(self.models) == 2:
            return (self._pair(sample, corpus, ranks, seed),)
        return (self._choice(sample, corpus, ranks, seed, n_calibration),)

    def _pair(self, sample: Sample, corpus: Corpus | None, ranks: Ints, seed: int) -> Stage:
        assert sample.y is not None
        cheap, y, extras = self.models[0], sample.y, sample.extras
        safe = logged_outcomes(self.task, y, extras.get("labels")).safe[:, 0]
        alpha = next((p.level for p in self._options[0] if p.name == "alpha"), 0.0)
        saving, cost = extras.get("saving"), extras.get("cost")
        if saving is None and cost is not None:
            saving = cost[:, -1] - (0 if cheap.confidence else cost[:, 0])
        hints = extras.get("hints", y if y.ndim == 2 else None)
        data = GateData(sample.rows, safe, ranks, seed, corpus, hints, saving=saving, alpha=alpha)
        return Stage(cheap, make_gate(self.gate, data))

    def _choice(
        self, sample: Sample, corpus: Corpus | None, ranks: Ints, seed: int, n_calibration: int
    ) -> Stage:
        assert sample.y is not None
        schema, costs = sample.rows.schema, sample.extras["cost"]
        costs = costs / (costs[:, -1].mean() or 1.0)
        outcomes = logged_outcomes(self.task, sample.y, sample.extras.get("labels"))
        if self.request.by is not None:
            outcomes = replace(
                outcomes, groups=sample.rows.column(schema.group_column(self.request.by))
            )
        columns = {
            position: schema.names.index(model.confidence)
            for position, model in enumerate(self.models)
            if model.confidence is not None
        }
        matrix, text, n_cues = observed(sample.rows.matrix), None, 0
        if corpus is not None:
            confidences = rankdata(np.nan_to_num(matrix[:, sorted(columns.values())]), axis=0)
            risks, *others = (
                table[:, by_mean(table)]
                for table in (risks_of(self._options[0], outcomes), sample.y, np.log(costs + 1e-3))
            )
            targets = np.column_stack([risks, *map(_summaries, (*others, confidences))])
            text, added = fit_cues(corpus, targets, ranks)
            matrix, n_cues = np.hstack([matrix, added]), targets.shape[1]
        n_levels = schema.n_levels + [0] * (matrix.shape[1] - len(schema.columns))
        forecaster = Forecaster(matrix, n_levels, n_cues, [*columns.values()], ranks, seed)
        program, choice = ChoiceSearch(
            forecaster=forecaster,
            outcomes=outcomes,
            costs=costs,
            columns=columns,
            options=self._options,
            delta=self.request.delta,
            n_calibration=n_calibration,
            with_trees=self.gate in ("auto", "boosted"),
        ).run()
        gate = as_gate(program, schema, "a forecast of each model's risk and cost", text)
        return Stage(self.models[choice.candidates[0]], gate, choice=choice)


def _summaries(table: Floats) -> Floats:
    """Return the main principal components of the columns that vary."""
    varying = table[:, table.std(axis=0) > 1e-9]
    scores, sizes, _ = np.linalg.svd(varying - varying.mean(axis=0), full_matrices=False)
    return np.asarray(scores[:, sizes > 1e-6 * sizes.max(initial=0)][:, :N_SUMMARIES])

"""Labelling a file through endpoints: any cheap model and then the reference, on one budget."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gatewise.gateway.labelling.labeller import EndpointLabeller, Traffic
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.jobs.label import Questions
from gatewise.labelling.journal import Journal
from gatewise.labelling.labellers import BudgetSpent, Labeller, Progress
from gatewise.labelling.result import Labelling
from gatewise.labelling.run import Cheap, Run


class Spent(NamedTuple):
    """A result, and the labellers that it took. Unless `is_priced`, their dollars are unknown."""

    result: Labelling
    reference: Labeller
    cheap: Labeller | None
    is_priced: bool

    @property
    def dollars(self) -> float:
        return self.reference.dollars + (self.cheap.dollars if self.cheap else 0.0)

    def facts(self) -> dict[str, object]:
        return {
            "calls": self.reference.calls,
            "new_calls": self.reference.calls - self.reference.earlier_calls,
            "cheap_calls": self.cheap.calls if self.cheap else 0,
            "dollars": self.dollars if self.is_priced else None,
        }

    def describe(self) -> str:
        cost = f"It cost ${self.dollars:,.4f}" if self.is_priced else "Its cost is not known"
        cheap = f", with {self.cheap.calls:,} calls to the cheap model" if self.cheap else ""
        earlier = self.reference.earlier_calls
        return f"{cost}{cheap}." + (f" Earlier runs made {earlier:,} calls." if earlier else "")


@dataclass(frozen=True)
class Endpoints:
    """The models of a job. `max_calls` limits the reference, and `budget` both together."""

    reference: Endpoint
    cheap: Endpoint | None
    traffic: Traffic
    max_calls: float
    budget: float

    def label(
        self,
        run: Run,
        questions: Questions,
        cheap: Cheap | None,
        journal: Journal,
        report: Callable[[str, Progress], None],
    ) -> Spent:
        """Ask any cheap endpoint about every item, and then run the job on the money that is left.

        `cheap` are answers that are at hand already. `report` gets a model's name and its progress.
        """

        def labeller(endpoint: Endpoint) -> EndpointLabeller:
            on_progress = partial(report, endpoint.name)
            return EndpointLabeller(endpoint, self.traffic, questions, journal, on_progress)

        reference = labeller(self.reference)
        reference.max_calls, reference.max_dollars = self.max_calls, self.budget
        is_priced = all(each.price for each in (self.reference, self.cheap) if each)
        if self.cheap is None:
            return Spent(run.label(reference, cheap), reference, None, is_priced)

        first, everything = labeller(self.cheap), np.arange(len(questions.items))
        first.max_dollars = self.budget - reference.dollars
        with suppress(BudgetSpent):
            first.ask(everything, len(everything))
        reference.max_dollars -= first.dollars
        # A plan made from only some of the cheap answers would not be the one that resumes.
        go_on = run.unfinished if len(first.unanswered(everything)) else run.label
        return Spent(
            go_on(reference, _answers(first, len(everything))), reference, first, is_priced
        )


def _answers(labeller: Labeller, n_items: int) -> Cheap:
    replies = [labeller.reply_about(item) for item in range(n_items)]
    answers = [reply and reply.label for reply in replies]
    confidence = np.array([reply and reply.confidence for reply in replies], np.float64)
    if any(answers) and np.isnan(confidence).all():
        warnings.warn(
            "The cheap model gives no log-probabilities, so its errors are harder to find.",
            stacklevel=2,
        )
    return Cheap(np.array(answers, dtype=object), confidence)

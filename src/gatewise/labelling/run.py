"""Labelling a file with any labeller: from its rows to a `Job`, and from the job to a result."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gatewise.core.checks import check_count, check_rate
from gatewise.core.errors import InputError
from gatewise.core.labels import class_array
from gatewise.labelling.classes import Classes
from gatewise.labelling.guessing import NO_CLASS, Guesser
from gatewise.labelling.items import Items, take
from gatewise.labelling.job import Job
from gatewise.labelling.labellers import BudgetSpent, Labeller
from gatewise.labelling.learners import Learner, readable
from gatewise.labelling.promises import FilePromise
from gatewise.labelling.result import FileCertificate, Labelling, RouterData
from gatewise.stats.arrays import Array, Floats, Ints
from gatewise.training.fitting.text import EmbeddingSource


@dataclass(frozen=True)
class Settings:
    """The arguments of `label` that shape the plan."""

    promise: FilePromise
    delta: float
    seed: int | None
    learn: bool = True
    text: Sequence[str] | None = None
    embedding: EmbeddingSource = None
    calibration_size: int = 0

    def __post_init__(self) -> None:
        check_rate("`delta`", self.delta)
        check_count("`calibration_size`", self.calibration_size)


class Cheap(NamedTuple):
    """The cheap model's answer and confidence for each item. None and NaN mark a lack."""

    answers: Array
    confidence: Floats


class Run:
    """Making one checks and encodes the rows, so that bad input is refused before any call.

    Calibration rows are set aside first. The job sees only the others, as if they were the file:
    adding rows that the reference labels keeps any promise.
    """

    def __init__(self, X: Any, items: Items, settings: Settings, has_cheap: bool) -> None:
        if settings.calibration_size >= len(items.of_row):
            raise InputError(
                f"`calibration_size` must be under the {len(items.of_row):,} rows; got "
                f"{settings.calibration_size:,}."
            )
        if settings.calibration_size and readable(X, has_cheap=True) is None:
            raise InputError("`calibration_size` is for a router, which takes texts or a table.")
        self._X, self._items, self._settings = X, items, settings
        aside_rng, self._rng = np.random.default_rng(settings.seed).spawn(2)
        shuffled = aside_rng.permutation(len(items.of_row))
        self._calibration = np.sort(shuffled[: settings.calibration_size])
        self._rows = np.sort(shuffled[settings.calibration_size :])
        # The job numbers its items from 0, and `_own` has their numbers in the whole file.
        self._own, self._of_row = np.unique(items.of_row[self._rows], return_inverse=True)
        table = readable(X, has_cheap) if settings.learn else None
        if table is None and not has_cheap:
            raise InputError(
                "There is nothing to guess labels from. Give a cheap model's answers, or rows that "
                "are texts or a table, with learning left on."
            )
        self._learner = None
        if table is not None:
            distinct = take(table, items.first[self._own])
            self._learner = Learner.of(distinct, settings.text, settings.embedding)

    def label(self, reference: Labeller, cheap: Cheap | None) -> Labelling:
        """Run the job. Any exception carries what there is so far, as its `labelling`."""
        job, classes = self._job(reference, cheap)
        try:
            job.run()
            aside = np.unique(self._items.of_row[self._calibration])
            reference.ask(aside, reference.calls + len(reference.unanswered(aside)))
        except BudgetSpent:
            return self._result(job, classes, reference, is_finished=False)
        except BaseException as error:
            vars(error)["labelling"] = self._result(job, classes, reference, is_finished=False)
            raise
        return self._result(job, classes, reference, is_finished=True)

    def unfinished(self, reference: Labeller, cheap: Cheap) -> Labelling:
        """Return what there is without any call."""
        return self._result(*self._job(reference, cheap), reference, is_finished=False)

    def _job(self, reference: Labeller, cheap: Cheap | None) -> tuple[Job, Classes]:
        promise, n_items = self._settings.promise, len(self._items)
        cheap = cheap or Cheap(np.full(n_items, None), np.zeros(n_items))
        classes = Classes(promise, cheap.answers[self._own].tolist())
        guesser = Guesser(promise, classes.cheap, cheap.confidence[self._own], self._learner)

        def ask(items: Ints, expected_calls: float) -> Ints:
            replies = reference.ask(self._own[items], expected_calls + len(self._calibration))
            found = classes.read([reply.label for reply in replies])
            if not job.asked.any():
                _warn_of_unlike_answers(classes.cheap[items], found)
            return found

        job = Job(self._of_row, promise, self._settings.delta, guesser, ask, self._rng)
        return job, classes

    def _result(
        self, job: Job, classes: Classes, reference: Labeller, is_finished: bool
    ) -> Labelling:
        """Any reply of the reference's replaces a guess, which cannot break a promise."""
        settings, n_items, of_row = self._settings, len(self._items), self._items.of_row
        guessed, by = np.full(n_items, None), np.full(n_items, "", dtype=object)
        guessed[self._own] = classes.labels(job.guesses)
        by[self._own] = np.where(job.guesses.learned, "local", "cheap")
        by[self._own[job.guesses.classes == NO_CLASS]] = ""
        labels, is_unreadable = guessed.copy(), np.zeros(n_items, bool)
        for item in range(n_items):
            if (reply := reference.reply_about(item)) is not None and reply.final:
                labels[item], by[item] = reply.label, "reference"
                is_unreadable[item] = reply.label is None

        certificate = data = None
        if is_finished:
            counts = len(of_row), job.n_sampled, job.n_errors, int(is_unreadable[of_row].sum())
            certificate = FileCertificate(settings.promise, settings.delta, *counts)
        if is_finished and len(self._calibration):
            taught = np.where(job.asked, labels[self._own], guessed[self._own])[self._of_row]
            params: dict[str, Any] = {"text": settings.text, "embedding": settings.embedding}
            params |= {"delta": settings.delta, "random_state": settings.seed}
            data = RouterData(self._X, self._rows, taught, self._calibration, params)
        if not any(label is None for label in labels):
            labels = class_array(labels.tolist())
        return Labelling(
            labels[of_row],
            by[of_row],
            certificate,
            reference.calls,
            replies=reference.journal.replies,
            router_data=data,
        )


def _warn_of_unlike_answers(cheap: Ints, truth: Ints) -> None:
    answered = cheap != NO_CLASS
    if answered.sum() >= 20 and not (cheap == truth)[answered].any():
        warnings.warn(
            f"None of the first {answered.sum()} cheap answers is the reference's. If they are "
            "spelled differently, stop and spell them alike: this way they save nothing.",
            stacklevel=2,
        )

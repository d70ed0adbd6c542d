"""Numbering the labels as they appear, and writing guessed classes as labels again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_label, class_array, is_missing, respell, spelling
from gatewise.labelling.guessing import NO_CLASS, Guesses
from gatewise.labelling.promises import NEGATIVE, POSITIVE, FilePromise, Filter
from gatewise.stats.arrays import Array, Ints, Label


class Classes:
    """Each label is a class, but a filter knows only two: its positive label, and all others.

    `cheap` are the classes of the cheap model's answers.
    """

    def __init__(self, promise: FilePromise, cheap_answers: Sequence[Any]) -> None:
        self._is_filter = isinstance(promise, Filter)
        self._labels: list[Label] = [promise.positive] if isinstance(promise, Filter) else []
        self._from_reference: set[int] = set()
        self._cheap_numbers = self._numbers(cheap_answers)
        self._check_positive(set(self._cheap_numbers.tolist()))
        self.cheap = self._classes(self._cheap_numbers)

    def read(self, answers: Sequence[Label | None]) -> Ints:
        """Return the classes of the reference's answers. Its spelling of a label prevails."""
        numbers = self._numbers(answers)
        for number, answer in zip(numbers.tolist(), answers, strict=True):
            if answer is not None and number not in self._from_reference:
                self._labels[number] = answer
                self._from_reference.add(number)
        self._check_positive(self._from_reference)
        return self._classes(numbers)

    def labels(self, guesses: Guesses) -> Array:
        """Return each guess as a label, or None.

        A row that the local model rejects from a filter gets the other label, if there is just one.
        """
        numbers = guesses.classes
        if self._is_filter:
            others = self._from_reference - {0}
            other = min(others) if len(others) == 1 else NO_CLASS
            learned = np.select([numbers == POSITIVE, numbers == NEGATIVE], [0, other], NO_CLASS)
            numbers = np.where(guesses.learned, learned, self._cheap_numbers)
        return np.asarray(np.array([*self._labels, None], dtype=object)[numbers])

    def _numbers(self, answers: Sequence[Any]) -> Ints:
        numbers, new = LabelIndex(self._labels).positions(answers), dict[str, int]()
        for row in np.flatnonzero(numbers < 0).tolist():
            if not is_missing(answers[row]):
                numbers[row] = new.setdefault(spelling(answers[row]), len(self._labels))
                if numbers[row] == len(self._labels):
                    self._labels.append(as_label(answers[row]))
        return numbers

    def _classes(self, numbers: Ints) -> Ints:
        if not self._is_filter:
            return numbers
        return np.select([numbers == 0, numbers > 0], [POSITIVE, NEGATIVE], NO_CLASS)

    def _check_positive(self, seen: set[int]) -> None:
        """A misspelled positive label would have nearly every row asked, in search of one."""
        if not self._is_filter or 0 in seen:
            return
        labels = [self._labels[number] for number in sorted(seen - {NO_CLASS})]
        try:
            respell(class_array(labels), self._labels[:1])
        except InputError:
            raise InputError(
                f"`positive` is {self._labels[0]!r}, but the answers are written like "
                f"{listed(labels)}. Spell it as they do."
            ) from None

"""The steps of labelling: learn, freeze, sample, and ask for what the sample does not clear.

The guarantee rests on one thing: a part's guesses, ranking and rate are fixed before its sample is
drawn, from a random stream that nothing else reads. All that comes before affects only the cost.
docs/guarantees.md has the argument. A run depends on nothing but its seed and the reference's
answers, so it resumes by running again.
"""

from collections.abc import Callable

import numpy as np

from gatewise.labelling.guessing import NO_CLASS, Guesser, Guesses
from gatewise.labelling.planning import Plan, batch_pays, least_sure, plan, rate_for_counting
from gatewise.labelling.promises import ACCEPTED, POSITIVE, FilePromise, Filter
from gatewise.stats.acceptance import acceptance_number, least_total, n_kept
from gatewise.stats.arrays import Ints

FIRST_BATCH = 50
BATCH_SHARE = 0.15  # of the calls so far
COUNTED_ON = 0.8  # the share of the estimated positives that a filter's plan relies on

# Takes items, and how many are expected to be asked in all. Returns the reference's classes.
Ask = Callable[[Ints, float], Ints]


class Job:
    """One run over a file whose rows belong to the items `of_row`.

    Attributes:
        asked: Which items the reference has answered.
        guesses: For the other items, the best guesses so far. After `run` they keep the promise.
        n_sampled, n_errors: How many rows were checked at random, and how many of those were wrong.
    """

    def __init__(
        self,
        of_row: Ints,
        promise: FilePromise,
        delta: float,
        guesser: Guesser,
        ask: Ask,
        rng: np.random.Generator,
    ) -> None:
        self._of_row, self._copies = of_row, np.bincount(of_row)
        self._promise, self._deltas = promise, promise.deltas(delta)
        self._guesser, self._reference = guesser, ask
        self._learning_rng, self._sampling_rng = rng.spawn(2)
        n_items = len(self._copies)
        self._shuffled = self._learning_rng.permutation(n_items)  # the order of ties
        self._history, self._truth = np.empty(0, np.int64), np.full(n_items, NO_CLASS)
        self._expected_calls = float(n_items)
        self._true_positives = 0  # a filter's lower bound on those among the final labels
        self.asked, self.guesses = np.zeros(n_items, bool), guesser.first_guesses()
        self.n_sampled = self.n_errors = 0

    def run(self) -> None:
        plans = self._learn()
        self._ask(np.flatnonzero(~self.asked & (self.guesses.classes == NO_CLASS)))
        for part in range(len(plans)):
            self._check(part, calls_after=sum(later.calls for later in plans[part + 1 :]))

    def _learn(self) -> list[Plan]:
        """Ask in batches and guess again, until another batch is not expected to pay."""
        first_size = min(FIRST_BATCH, len(self._copies) // 10 + 5)
        batch = self._shuffled[:first_size]
        while True:
            self._ask(batch)
            items, n_asked = self._unasked(), len(self._history)
            guesses = self._guesser.update(self._history, self._truth[self._history], items)
            self._remember(items, guesses)
            plans = [self._plan(part) for part in range(len(self._deltas))]
            unguessed = int(np.count_nonzero(guesses.classes == NO_CLASS))
            calls = unguessed + sum(each.calls for each in plans)
            unsure = unguessed + sum(each.unsure for each in plans)
            self._expected_calls = n_asked + calls
            learns = self._guesser.can_learn() and bool(guesses.learned.any())
            if not batch_pays(n_asked, calls, unsure, learns):
                return plans
            size = max(first_size, int(BATCH_SHARE * n_asked))
            batch = items[least_sure(guesses.risk * self._copies[items], size, self._learning_rng)]

    def _plan(self, part: int) -> Plan:
        """Plan a part. Until a filter has a bound on its true positives, it uses an estimate."""
        true_positives, deltas = float(self._true_positives), self._deltas[part]
        if isinstance(self._promise, Filter) and not true_positives:
            accepted = self._unasked(ACCEPTED)
            estimate = self._copies[accepted] @ (1 - self.guesses.risk[accepted])
            true_positives = self._positives_found() + COUNTED_ON * float(estimate)
        allowed = self._promise.allowance(part, len(self._of_row), true_positives)
        least = rate_for_counting(true_positives, allowed, deltas.walk) if deltas.counting else 0.0
        items = self._unasked(part)
        risk, copies = self.guesses.risk[items], self._copies[items]
        return plan(items, risk, copies, allowed, deltas.walk, least)

    def _check(self, part: int, calls_after: float) -> None:
        """Sample a part, and ask for all of it that the sample does not clear."""
        ranking, rate, *_ = self._plan(part)
        drawn = self._sampling_rng.random(len(self._of_row)) < rate  # each copy has its own chance
        sampled = np.bincount(self._of_row[drawn], minlength=len(self._copies))[ranking]
        found_before = self._positives_found()
        self._ask(ranking[sampled > 0])
        errors = sampled * (self._truth != self.guesses.classes)[ranking]
        self.n_sampled += int(sampled.sum())
        self.n_errors += int(errors.sum())
        if delta := self._deltas[part].counting:
            n_right = int((sampled - errors).sum())
            self._true_positives = found_before + least_total(n_right, rate, delta)

        while True:
            rest = ranking[self._n_kept(part, ranking, rate, errors) :]
            rest = rest[~self.asked[rest]][::-1]
            if not len(rest):
                return
            self._expected_calls = len(self._history) + len(rest) + calls_after
            # A filter asks in steps, since each positive that it finds lets it keep more.
            self._ask(rest[: len(rest) // 8 + 20] if isinstance(self._promise, Filter) else rest)

    def _n_kept(self, part: int, ranking: Ints, rate: float, errors: Ints) -> int:
        """Return how far down the ranking the guesses stand.

        For a filter, accepting rows raises the bound on true positives, which may accept more.
        """
        while True:
            allowed = self._promise.allowance(part, len(self._of_row), self._true_positives)
            count = n_kept(errors, acceptance_number(allowed, rate, self._deltas[part].walk))
            if not isinstance(self._promise, Filter):
                return count
            accepted = ranking[:count] if part == ACCEPTED else self._unasked(ACCEPTED)
            n_unchecked = int(self._copies[accepted] @ ~self.asked[accepted])
            bound = self._promise.least_true_positives(self._positives_found(), n_unchecked)
            if bound <= self._true_positives:
                return count
            self._true_positives = bound

    def _unasked(self, part: int | None = None) -> Ints:
        items = self._shuffled[~self.asked[self._shuffled]]
        if part is None:
            return items
        classes = self.guesses.classes[items]
        return np.asarray(items[(classes != NO_CLASS) & (self._promise.parts(classes) == part)])

    def _positives_found(self) -> int:
        return int(self._copies[self._truth == POSITIVE].sum())

    def _remember(self, items: Ints, guesses: Guesses) -> None:
        self.guesses.classes[items] = guesses.classes
        self.guesses.risk[items] = guesses.risk
        self.guesses.learned[items] = guesses.learned

    def _ask(self, items: Ints) -> None:
        self._truth[items] = self._reference(items, self._expected_calls)
        self.asked[items] = True
        self._history = np.append(self._history, items)

"""Seeded simulations in which the truth is known."""

import random
import time
from collections import Counter
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from gatewise.core.certification import certified_steps
from gatewise.core.outcomes import Outcomes
from gatewise.core.paths import Path
from gatewise.core.promises.max_drop import MaxDrop
from gatewise.gateway import retention
from gatewise.gateway.config import read_config
from gatewise.gateway.figures.savings import Verdicts, quality_change
from gatewise.gateway.learning import training
from gatewise.gateway.learning.conversations import Conversations
from gatewise.gateway.learning.schedule import Schedule
from gatewise.gateway.learning.trainer import Job
from gatewise.gateway.ledger import GatewayLedger, Outcome
from gatewise.gateway.protocols import PROTOCOLS
from gatewise.gateway.request import Request
from gatewise.runtime.features.chat import read_chat


@pytest.fixture
def scheduled(write_config):
    """Return a function that makes a route's schedule, on an empty ledger."""
    with closing(GatewayLedger(write_config().with_suffix(".ledger"), write=True)) as ledger:
        yield lambda **route: Schedule(ledger, read_config(write_config(**route)), "large", "")


def add(schedule, verdicts, turns=(1,), **columns):
    ledger, setup = schedule.ledger, schedule.config.setup_of("large")
    with ledger.transaction():
        for n, verdict in enumerate(verdicts, ledger.last_id() + 1):
            request = Request(
                PROTOCOLS["chat"], {"messages": [{"role": "user", "content": "Do it"}]}
            )
            usual = {"run": 0, "route": "large", "app": "", "time": time.time(), "reach": 2}
            turn = turns[n % len(turns)]
            ledger.add_comparison(request, id=n, setup=setup, turn=turn, **usual | columns)
            if verdict is not None:
                ledger.add_outcome(n, "small", Outcome(1, degradation=verdict))
                ledger.add_outcome(n, "large", Outcome(10))
                ledger.update(n, state="judged")


def attempted(schedule):
    return training.run(Job(schedule.config, "large", "", schedule.start(), None), schedule.ledger)


def test_over_a_long_run_any_false_certificate_has_a_chance_of_at_most_delta(scheduled):
    schedule, attempts = scheduled(), []
    for n_before_alarm in (4, 2, 3, 1, 2):
        for _ in range(n_before_alarm):
            while (attempt := schedule.start()) is None:
                add(schedule, [0] * 37)
            assert schedule.start() == attempt, "until it ends, it is the same attempt"
            schedule.end(attempt, "It failed.", 0, None)
            attempts.append(attempt)
        last = schedule.ledger.last_id()
        schedule.ledger.rows("INSERT INTO alarms VALUES ('large', '', 0, '', ?)", last)
    assert [a.size for a in attempts[:6]] == [100, 200, 400, 800, 100, 200]
    assert all(one.last < next.first for one, next in pairwise(attempts))

    promises = (MaxDrop(0.1, "paired", 1.0, "mean quality"),)

    def outcomes_of(drops):
        return Outcomes(np.column_stack([-drops, np.zeros(len(drops))]))

    def has_false_certificate(rng, deltas):
        """All requests score alike, and routing them loses just over the 0.1 that is allowed."""
        drops = rng.choice([1, -1, 0], attempts[-1].last + 1, p=[0.151, 0.05, 0.799])
        blocks = (drops[a.first : a.last + 1] for a in attempts)
        return any(
            certified_steps(promises, delta, outcomes_of(d), Path(np.zeros(len(d)))).any()
            for d, delta in zip(blocks, deltas, strict=True)
        )

    rng, deltas = np.random.default_rng(0), [attempt.delta for attempt in attempts]
    assert 0.02 < np.mean([has_false_certificate(rng, deltas) for _ in range(500)]) < 0.1 + 0.02
    assert np.mean([has_false_certificate(rng, [0.1] * 12) for _ in range(50)]) > 0.3


def test_a_block_waits_for_its_slowest_verdict(scheduled):
    add(schedule := scheduled(), [0] * 100 + [None] + [0] * 200)
    assert (schedule.start(), tuple(schedule.progress())) == (None, (149, 150))


@pytest.mark.parametrize(("n_worse", "is_certified"), [(4, True), (5, False)])
def test_an_attempt_tests_its_own_block_at_its_own_delta(scheduled, n_worse, is_certified):
    """Five of 100 would pass at δ = 0.1, and do not at 0.05."""
    add(schedule := scheduled(), [1] * 50 + [1] * n_worse + [0] * 200)
    result = attempted(schedule)
    assert (result.policy is not None) == is_certified


@pytest.mark.parametrize("promise", [{}, {"max_drop": None, "alpha": 0.3}])
@pytest.mark.parametrize("turns", [(1, 1), (1, 2)])
def test_later_turns_never_count_in_the_cheap_models_favour(scheduled, promise, turns):
    """If conversations stay with the reference, only the first turns are left, and those lose."""
    add(schedule := scheduled(judge="arbiter", **promise), [-1, 1, -1, 0, -1, 0] * 25, turns)
    result = attempted(schedule)
    assert (result.policy is not None) == (turns == (1, 1)), result.summary


def test_sampling_takes_every_turn_alike_and_one_of_a_conversation():
    conversations, drawn = Conversations(random.Random(0)), Counter()
    examples = [{"role": "user", "content": "1 + 1"}, {"role": "assistant", "content": "2"}]
    for n in range(4000):
        messages, numbers = [*examples], []
        for _ in range(5):
            messages.append({"role": "user", "content": f"Question {n}"})
            turn = conversations.follow(read_chat({"messages": messages}), ("route", ""))
            numbers += [turn.number] * turn.draw(0.15)
            messages.append({"role": "assistant", "content": "Answer"})
        assert len(numbers) <= 1
        drawn.update(numbers)
    assert [drawn[number] / 4000 for number in range(1, 6)] == pytest.approx([0.15] * 5, abs=0.02)


def test_follow_ups_to_one_opener_are_drawn_independently():
    conversations, opener = Conversations(random.Random(0)), {"role": "user", "content": "Read it"}

    def draw(*turns):
        chat = read_chat({"messages": [opener, *turns]})
        return conversations.follow(chat, ("route", "")).draw(0.2)

    draw()
    answer = {"role": "assistant", "content": "Done"}
    assert 150 < sum(draw(answer, {"role": "user", "content": str(n)}) for n in range(1000)) < 250


@pytest.mark.parametrize("n_audits", [10, 100, 1000])
@pytest.mark.parametrize(("worse", "better"), [(0.01, 0.0), (0.06, 0.04), (0.4, 0.1)])
def test_the_interval_covers_the_change_in_quality(n_audits, worse, better):
    counts = np.random.default_rng(0).multinomial(
        n_audits, [worse, better, 1 - worse - better], 1000
    )
    truth = 0.7 * (better - worse)
    changes = (
        quality_change([(700, Verdicts(n_audits, w - b, w + b))], 1000) for w, b, _ in counts
    )
    assert np.mean([change.low <= truth <= change.high for change in changes]) > 0.92


def test_a_backlog_is_thinned_evenly_over_the_day(scheduled):
    schedule, midnight = scheduled(), 20_000 * 86_400
    for hour in range(-4, 1):
        add(schedule, [None] * 500, time=midnight + 3600 * hour, due=0)
    assert retention.thin_backlog(schedule.ledger, schedule.config.learning, midnight + 60)
    query = "SELECT count(*) FROM comparisons WHERE state = 'waiting' GROUP BY time ORDER BY time"
    *yesterday, today = (count for (count,) in schedule.ledger.rows(query))
    assert (sum(yesterday), today) == (1000, 500)
    assert yesterday == pytest.approx([250] * 4, abs=50)


@pytest.mark.parametrize("has_outage", [False, True])
def test_calls_that_failed_do_not_dilute_a_cascades_block(scheduled, has_outage):
    add(schedule := scheduled(), [0] * 150)
    schedule.ledger.rows("UPDATE outcomes SET confidence = -0.1 WHERE model = 'small'")
    schedule.ledger.rows(
        """UPDATE outcomes SET confidence = NULL, degradation = 1, problem = 'failed'
           WHERE model = 'small' AND comparison > 70 AND ?""",
        has_outage,
    )
    assert (attempted(schedule).policy is None) == has_outage

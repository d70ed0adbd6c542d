import shutil
from contextlib import closing
from pathlib import Path

import pytest

from gatewise.gateway.config import read_config
from gatewise.gateway.figures.status import read_status
from gatewise.gateway.learning.learner import Learner
from gatewise.gateway.learning.schedule import Schedule
from gatewise.gateway.ledger import GatewayLedger

GOLDEN = Path(__file__).parents[1] / "golden" / "v2"


def test_a_stored_ledger_keeps_its_certificate_its_comparisons_and_its_sums(tmp_path):
    for name in ("gateway.toml", "gateway.ledger"):
        shutil.copy(GOLDEN / name, tmp_path)
    config = read_config(tmp_path / "gateway.toml")
    with closing(GatewayLedger(config.ledger, write=True)) as ledger:
        policy = Learner(Schedule(ledger, config, "large", ""), None).in_force.policy
        easy, hard = (policy.row_of(ledger.comparison(id).request) for id in (158, 159))
    assert (policy.step(easy, {}).model, policy.step(hard, {}).model) == ("small", "large")
    (standing,) = (status := read_status(config)).routes
    assert (standing.state, standing.attempts, standing.judged) == ("routing", 1, 10)
    assert (status.requests, status.saved) == (160, pytest.approx(-0.16))

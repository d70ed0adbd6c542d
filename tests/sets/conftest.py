import numpy as np
import pytest

import gatewise as gw


@pytest.fixture
def draw():
    """Return a function that draws probabilities, and labels that follow them."""
    rng = np.random.default_rng(0)

    def draw(n_rows, n_classes=4, concentration=0.4):
        proba = rng.dirichlet(np.broadcast_to(concentration, n_classes), n_rows)
        return proba, (proba.cumsum(axis=1)[:, :-1] < rng.random((n_rows, 1))).sum(axis=1)

    return draw


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(obj):
        gw.save(obj, tmp_path / "saved.gw")
        return gw.load(tmp_path / "saved.gw")

    return reloaded

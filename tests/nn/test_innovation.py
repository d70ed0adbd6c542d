import numpy as np
import pytest
import torch

from gatewise.nn import FAULTS, TrustGatedSSM, add_fault, innovation_rules


def fitted(X):
    return TrustGatedSSM(X.shape[2], 2, width=2, depth=1).fit_inputs(torch.tensor(X))


def trust_of(model, X):
    return model(torch.tensor(X)).trust.numpy()


def watch(model, X):
    x = torch.tensor(X).to(model.floors)
    lengths = torch.full((len(x),), x.shape[1] - 1, device=x.device)
    return model.innovation(x, lengths, model.initial_state(len(x)).memory)


@pytest.fixture
def model(waves):
    return fitted(waves(200, steps=100)[0])


def test_kernels_follow_the_reference_under_every_fault(model, waves, device):
    X = waves(len(FAULTS), steps=30, seed=1)[0]
    X = np.stack([add_fault(x, k, random_state=1) for x, k in zip(X, FAULTS, strict=True)])
    X[0, :9, 0] = np.nan
    model.innovation.limits[innovation_rules.PATIENCE] = 4
    got = [tensor.double().cpu() for tensor in watch(model.to(device), X)]
    torch.testing.assert_close(got, list(watch(model.cpu().double(), X)), rtol=1e-3, atol=1e-4)


def test_clean_frames_are_trusted(model, waves):
    assert (trust_of(model, waves(100, steps=100, seed=1)[0]) < 0.5).mean() < 0.03


@pytest.mark.parametrize("kind", [kind for kind in FAULTS if kind != "dead_channel"])
def test_faulty_frames_are_distrusted_and_the_others_are_not(model, waves, kind):
    X, rng = waves(100, steps=100, seed=1)[0], np.random.default_rng(0)
    faulty = np.stack([add_fault(x, kind, random_state=rng) for x in X])
    struck, distrusted = (faulty != X).any(2), trust_of(model, faulty) < 0.5
    assert distrusted[struck].mean() > 0.7
    assert distrusted[~struck].mean() < 0.2


@pytest.mark.parametrize("reading", [0.0, np.nan])
def test_a_dead_channel_is_filled_in_from_the_others(model, waves, reading):
    X = waves(20, steps=100, seed=1)[0]
    dead = X.copy()
    dead[:, 20:60, 2] = reading
    trust, repaired, _ = watch(model, dead)
    assert np.abs(repaired.numpy() - X)[:, 26:99].max() < 0.35
    assert trust[:, 30:99].mean() > 0.9


def test_a_lasting_change_is_accepted_when_patience_runs_out():
    X = np.random.default_rng(0).standard_normal((50, 400, 3)).cumsum(1)
    model = fitted(X)
    X[:, 50:] += 200
    trust = trust_of(model, X)[0]
    assert trust[50:150].max() < 0.5
    assert trust[200:].mean() > 0.5


@pytest.mark.parametrize("signal", ["steps", "switches", "constant", "ramp", "short", "sparse"])
def test_what_is_usual_in_clean_data_is_no_fault(signal):
    rng = np.random.default_rng(0)
    noise, flips = rng.standard_normal((50, 300, 2)), rng.random((50, 300, 2))
    X = {
        "steps": (flips < 0.002).cumsum(1) + 0.01 * noise,
        "switches": (flips < 0.03).cumsum(1) % 2.0,
        "constant": np.ones_like(noise),
        "ramp": np.ones_like(noise).cumsum(1) / 300,
        "short": noise[:, :2],
        "sparse": np.where((np.arange(300) % 5 > 0)[:, None] & [True, False], np.nan, noise),
    }[signal]
    assert (trust_of(fitted(X), X) < 0.5).mean() < 0.05


def test_faults_strike_the_stated_share_and_leave_the_input_alone():
    x = np.random.default_rng(0).standard_normal((100, 4))
    before = x.copy()
    assert np.isnan(add_fault(x, "missing", random_state=0)).mean() == 0.4
    assert (add_fault(x, "dead_channel", random_state=0) == 0).all(0).sum() == 1
    assert all(add_fault(x[:1], kind, random_state=0).shape == (1, 4) for kind in FAULTS)
    np.testing.assert_array_equal(x, before)


def test_a_channel_that_is_steady_in_short_sequences_stays_alive_in_long_ones(waves):
    def with_a_setting(steps):
        X, y = waves(60, steps)
        X[..., 2] = y[:, None]
        return X

    X = with_a_setting(40)
    held = watch(fitted(with_a_setting(12)), X)[1]
    np.testing.assert_array_equal(held[:, :-1, 2], X[:, :-1, 2])

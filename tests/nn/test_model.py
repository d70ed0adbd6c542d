import copy

import pytest
import torch

from gatewise.nn import GATES, TRUST_SOURCES, TrustGatedSSM

PAPER = [source for source in TRUST_SOURCES if "-" in source]


@pytest.fixture(params=[False, True], ids=["values", "changes"])
def make(waves, request):
    clean = torch.tensor(waves(60)[0]).float()

    def build(trust, **options):
        torch.manual_seed(0)
        model = TrustGatedSSM(
            3, 3, trust=trust, **{"width": 6, "depth": 2, "changes": request.param} | options
        )
        model.head.weight.data *= 5  # Logits that vary make the feedback gates vary.
        return model.fit_inputs(clean)

    return build


@pytest.fixture
def x(waves):
    x = torch.tensor(waves(3, steps=23, seed=1)[0]).float()
    x[0, 6:10] += 4
    x[1, 3:5] = torch.nan
    x[1, 8, 0] = torch.inf
    x[2, 4:, 1] = 0
    return x


def everything(model, x, lengths):
    """Outputs, final state and all gradients, over two calls with the state carried."""
    x = x.to(model.floors).clone().requires_grad_()
    first = model(x[:, :2])
    out = model(x[:, 2:], lengths, first.state)
    loss = out.loss(torch.arange(len(x), device=x.device)) + out.state.hidden.sum()
    slopes = torch.autograd.grad(loss, [x, *model.parameters()])
    return [t.double().cpu() for t in (out.logits, out.gates, out.trust, *out.state, *slopes)]


def assert_matches_float64(model, x, lengths, device):
    expected = everything(copy.deepcopy(model).double(), x, lengths)
    got = everything(model.to(device), x, lengths)
    torch.testing.assert_close(got, expected, rtol=2e-4, atol=5e-5)


@pytest.mark.parametrize("transition", ["complex", "real", "dense"])
@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_cpu_kernels_match_float64(make, x, trust, transition):
    assert_matches_float64(make(trust, transition=transition), x, torch.tensor([21, 9, 20]), "cpu")


@pytest.mark.parametrize(
    ("trust", "depth"), [("innovation", 1), ("feedback-hand", 1), ("feedback-learned", 3)]
)
def test_triton_kernels_match_float64(make, x, trust, depth, on_triton, monkeypatch):
    monkeypatch.setattr("gatewise.nn.cuda.scan.CHUNK", 2)
    monkeypatch.setattr("gatewise.nn.cuda.scan.PAIRS", 4)
    assert_matches_float64(make(trust, depth=depth), x[:2, :8], torch.tensor([6, 5]), on_triton)


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_pieces_with_a_carried_state_equal_the_whole(make, x, trust):
    model, state, gates = make(trust), None, []
    for piece in x.split([1, 1, 7, 13, 1], 1):
        out = model(piece, state=state)
        state = out.state.detach()
        gates.append(out.gates)
    whole = model(x)
    torch.testing.assert_close((state, torch.cat(gates, 1)), (whole.state, whole.gates))


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_padding_changes_nothing(make, x, trust):
    model, padded = make(trust), x.clone()
    padded[0, 11:], padded[1, 11:], padded[2, 11:] = 1e30, torch.nan, 7
    out = model(padded, torch.tensor([11, 11, 11]))
    torch.testing.assert_close(out.state, model(x[:, :11]).state)
    assert not out.gates[:, 11:].any()


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_a_sequence_with_no_values_gets_even_odds_and_harms_no_other(make, x, trust):
    model, holed = make(trust), x.clone()
    holed[0] = torch.nan
    out = model(holed)
    assert not out.logits[0].any()
    torch.testing.assert_close(out.logits[1:], model(x).logits[1:])
    out.loss(torch.arange(3)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("opened", [{"gates": ()}, {"floor": 1}])
@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_open_gates_equal_the_ungated_model(make, x, trust, opened):
    x = x[:1]
    torch.testing.assert_close(make(trust, **opened)(x).logits, make("none")(x).logits)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("trust", ["innovation", *PAPER])
def test_each_gate_acts_alone_and_above_its_floor(make, x, trust, gate):
    out, ungated = make(trust, gates=[gate], floor=0.3)(x[:1]), make("none")(x[:1])
    for name, values in zip(GATES, out.gates.unbind(2), strict=True):
        assert 0.3 <= values.min() < 1 if name == gate else (values == 1).all()
    assert not torch.allclose(out.logits, ungated.logits)
    assert torch.allclose(out.state.hidden, ungated.state.hidden) == (gate == "temperature")


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_gates_are_causal(make, x, trust):
    model, changed = make(trust), x.clone()
    changed[:, 12:] += 3
    until = 13 if trust.startswith("feedback") else 12
    torch.testing.assert_close(model(changed).gates[:, :until], model(x).gates[:, :until])


def test_reliability_features_are_the_papers():
    from gatewise.nn.reliability import features

    proba = torch.tensor([[[0.7, 0.2, 0.1], [0.25, 0.5, 0.25]]])
    got, _ = features(proba.log(), torch.ones(1, 2).bool(), torch.tensor([[0.6, 0.0]]))
    entropies, losses = [0.72985, 0.94639], [0.032466, 0.9 * 0.032466 + 0.063093]
    expected = torch.tensor([entropies, [0.5, 0.25], [0.1, 0.11], losses]).T
    torch.testing.assert_close(got[0], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("transition", ["complex", "real"])
def test_state_stays_finite_over_a_million_steps(transition):
    x = torch.randn(1, 1_000_000, 2) + 10
    model = TrustGatedSSM(2, 2, width=4, depth=2, transition=transition).fit_inputs(x[:, :500])
    for block in model.blocks:
        block.radius.data.fill_(100)
    with torch.no_grad():
        out = model(x)
    assert out.state.hidden.abs().max() < 1e4
    assert out.logits.isfinite().all()


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_sits_on_a_backbones_feature_map(trust):
    backbone, images = torch.nn.Conv2d(1, 5, 3), torch.randn(4, 1, 6, 5)
    model = TrustGatedSSM(5, 2, width=4, trust=trust).fit_inputs(backbone(images))
    out = torch.nn.Sequential(backbone, model)(images)
    as_sequence = backbone(images).permute(0, 2, 3, 1).reshape(4, 12, 5)
    torch.testing.assert_close(out.logits, model(as_sequence).logits)
    out.loss(torch.tensor([0, 1, 0, 1])).backward()
    assert all(p.grad.any() for p in (*backbone.parameters(), *model.parameters()))


def test_a_backbones_logits_can_be_the_evidence(make, x):
    evidence = torch.tensor([[9.0, 0, 0], [0, 0, 0], [0, 0, 9]])
    out = make("evidence-hand")(x, evidence=evidence)
    assert out.probe_logits is None
    assert out.trust[1, -1] < 0.3 < 0.95 < out.trust[0, -1]


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_mixed_precision_keeps_a_float32_state(make, x, trust):
    model = make(trust)
    with torch.autocast("cpu", torch.bfloat16):
        out = model(x)
    out.loss(torch.arange(3)).backward()
    assert out.state.hidden.dtype == torch.float32
    torch.testing.assert_close(out.logits.float(), model(x).logits, rtol=0, atol=0.15)


@pytest.mark.parametrize("trust", TRUST_SOURCES)
def test_training_step_never_waits_for_the_device(make, trust):
    """A meta tensor has no values, so any branch on them, which a CUDA graph forbids, raises."""
    model = make(trust)
    model(torch.randn(1, 2, 3))
    out = model.to("meta")(torch.empty(2, 2, 3, device="meta"))
    assert out.logits.is_meta


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 5}, "width must be even"),
        ({"depth": 0}, "depth"),
        ({"trust": "hand"}, "'feedback-hand'"),
        ({"gates": ["temp"]}, "'temperature'"),
        ({"floor": 0}, "floor"),
        ({"step": 1.5}, "step"),
        ({"transition": "full"}, "'dense'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        TrustGatedSSM(3, 3, **options)


def test_bad_input_is_named(make, x):
    model = make("innovation")
    for call, message in [
        (lambda: model(x[..., :2]), r"x must be \(batch, steps, 3\)"),
        (lambda: model(x[:, :0]), "not empty"),
        (lambda: model(x, torch.tensor([1, 2, 99])), "lengths"),
        (lambda: model(x, state=model.initial_state(2)), "batch of 3"),
        (lambda: model(x, evidence=torch.zeros(3, 3)), "evidence"),
        (lambda: TrustGatedSSM(3, 3)(x), "fit_inputs"),
        (lambda: model.fit_inputs(x * torch.nan), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

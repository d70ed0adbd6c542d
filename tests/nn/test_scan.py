import pytest
import torch

from gatewise.nn import backend, scan
from gatewise.nn.block import Block
from gatewise.nn.cpu import launch


def problem(batch, steps, width, transition="complex"):
    rate = Block(1, width, transition, 0.9, skip=False).coefficients()[0].detach()
    mix = torch.rand(batch, steps) * (torch.rand(batch, steps) > 0.2)
    # The drive is transposed, so that kernels meet a tensor that is not contiguous.
    drive = torch.randn(batch, width, steps).transpose(1, 2)
    return [drive, rate, mix, torch.rand(batch, steps), torch.randn(batch, width)]


def results(run, arguments):
    arguments = [tensor.detach().requires_grad_() for tensor in arguments]
    states = run(*arguments)
    weights = torch.arange(states.numel(), dtype=torch.float64).sin().view(states.shape)
    loss = (states * weights.to(states)).sum() + states[:, -1].sum()
    return [states, *torch.autograd.grad(loss, arguments)]


def assert_matches_reference(arguments, device="cpu"):
    expected = results(scan.reference, [tensor.double() for tensor in arguments])
    got = results(scan.scan, [tensor.to(device) for tensor in arguments])
    for fast, exact in zip(got, expected, strict=True):
        assert fast.dtype == torch.float32
        assert (fast.cpu() - exact).abs().max() <= 1e-5 * exact.abs().max()


@pytest.mark.parametrize("transition", ["complex", "real", "dense"])
@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 2, 6), (2, 67, 38), (2, 1025, 64)])
def test_states_and_all_gradients_match_float64_on_the_cpu(shape, transition):
    assert_matches_reference(problem(*shape, transition))


@pytest.mark.parametrize(
    ("shape", "transition"),
    [((1, 1, 2), "complex"), ((2, 8, 6), "real"), ((2, 19, 10), "complex")],
)
def test_triton_matches_float64_across_chunks(shape, transition, on_triton, monkeypatch):
    monkeypatch.setattr("gatewise.nn.cuda.scan.CHUNK", 8)
    monkeypatch.setattr("gatewise.nn.cuda.scan.PAIRS", 4)
    assert_matches_reference(problem(*shape, transition), on_triton)


def test_triton_matches_float64_at_its_real_tile_size(on_triton):
    assert_matches_reference(problem(1, 65, 6), on_triton)


def test_threads_change_nothing(monkeypatch):
    arguments = problem(5, 9, 8)
    alone = results(scan.scan, arguments)
    monkeypatch.setattr(launch, "_VALUES_A_THREAD", 1)
    monkeypatch.setattr("gatewise.runtime.threads.THREADS", 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    torch.testing.assert_close(results(scan.scan, arguments), alone, rtol=0, atol=0)


@pytest.mark.parametrize("transition", ["complex", "real", "dense"])
def test_block_is_the_papers_update(transition):
    block = Block(3, 4, transition, step=0.7, skip=False).double()
    x, g_in, g_mix = (torch.rand(1, 6, *size).double() for size in ([3], [], []))
    _, weight, bias = block.coefficients()
    if transition == "dense":
        A = 0.999 * block.matrix
    else:
        A = torch.diag(0.999 * block.radius.sigmoid())
    Bx, h = (x[0] @ weight.T + bias) / 0.7, torch.zeros(4).double()
    if transition == "complex":
        A, Bx = A * torch.exp(1j * block.angle.exp()), torch.complex(Bx[:, :2], Bx[:, 2:])
        h = torch.zeros_like(Bx[0])
    for t in range(6):
        m = 0.7 * g_mix[0, t]
        h = (1 - m) * h + m * (A @ h + Bx[t] * g_in[0, t])
    h = torch.cat([h.real, h.imag]) if transition == "complex" else h
    out, last = block(x, g_mix, g_mix * g_in, torch.zeros(1, 4).double())
    torch.testing.assert_close(last[0], h)
    torch.testing.assert_close(out[0, -1], block.norm(h).relu())


def test_dense_transition_is_bounded_in_norm_and_not_only_in_radius():
    block = Block(1, 4, "dense", step=1.0, skip=False)
    block.matrix.data = torch.full((4, 4), 50.0).triu(1)
    assert torch.linalg.matrix_norm(torch.eye(4) - block.coefficients()[0], 2) < 1


def test_state_is_float32_for_narrower_inputs():
    arguments = [tensor.bfloat16() for tensor in problem(2, 300, 8)]
    exact = scan.reference(*(tensor.double() for tensor in arguments))
    torch.testing.assert_close(scan.scan(*arguments), exact.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("position", range(1, 5))
def test_wrong_shapes_never_reach_a_kernel(position):
    arguments = problem(2, 5, 8)
    arguments[position] = arguments[position][..., :-1]
    with pytest.raises(ValueError, match="drive of shape"):
        scan.scan(*arguments)


@pytest.mark.parametrize("fault", ["none", "wrong", "crash"])
def test_a_gpu_kernel_is_tried_once_and_dropped_if_faulty(fault, monkeypatch, recwarn):
    pytest.importorskip("triton")
    from gatewise.nn.cpu import scan as working
    from gatewise.nn.cuda import scan as kernels

    calls = []

    def backward(*arguments):
        calls.append(fault)
        if fault == "crash":
            raise RuntimeError("no compiler")
        first, *rest = working.backward(*arguments)
        return first * (1.1 if fault == "wrong" else 1), *rest

    monkeypatch.setattr(backend, "choose", lambda tensor: "triton")
    monkeypatch.setattr(backend, "_verdicts", {})
    monkeypatch.setattr(kernels, "forward", working.forward)
    monkeypatch.setattr(kernels, "backward", backward)
    with torch.inference_mode():
        scan.scan(*problem(2, 5, 8))
    calls.clear()
    assert_matches_reference(problem(2, 5, 8))
    assert len(calls) == (fault == "none")
    assert sum("failed its check" in str(w.message) for w in recwarn) == (fault != "none")

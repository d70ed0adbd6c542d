"""The scan in Triton; see `gatewise.nn.scan`.

A program takes some pairs of one sequence, and walks through time in chunks. Inside a chunk the
steps' affine maps are composed by a parallel scan. No two programs write the same address.
"""

# Triton reads a kernel's annotations as its own types, so kernels have none for mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatewise.nn.cuda.launch import launch

CHUNK, PAIRS = 64, 8


def forward(drive: Tensor, rate: Tensor, mix: Tensor, gain: Tensor, start: Tensor) -> Tensor:
    batch, steps, width = drive.shape
    states = drive.new_empty(drive.shape)
    grid = (batch, triton.cdiv(width // 2, PAIRS))
    arguments = (drive, rate, mix, gain, start, states, steps, width // 2)
    launch(forward_kernel, grid, *arguments, CHUNK=CHUNK, PAIRS=PAIRS)
    return states


def backward(
    d_states: Tensor,
    states: Tensor,
    drive: Tensor,
    rate: Tensor,
    mix: Tensor,
    gain: Tensor,
    start: Tensor,
    gates: bool,
) -> tuple[Tensor | None, ...]:
    """Return the gradients of `forward`'s arguments; those of mix and gain only if `gates`."""
    batch, steps, width = drive.shape
    grid = (batch, triton.cdiv(width // 2, PAIRS))
    d_drive, d_start = drive.new_empty(drive.shape), start.new_empty(start.shape)
    d_rate = rate.new_empty(batch, *rate.shape)
    d_gates = torch.empty(*grid, 2, steps if gates else 1, dtype=mix.dtype, device=mix.device)
    given = (d_states, states, drive, rate, mix, gain, start)
    arguments = (*given, d_drive, d_rate, d_gates, d_start, steps, width // 2)
    launch(backward_kernel, grid, *arguments, GATES=gates, CHUNK=CHUNK, PAIRS=PAIRS)
    d_mix, d_gain = d_gates.sum(1).unbind(1) if gates else (None, None)
    return d_drive, d_rate.sum(0), d_mix, d_gain, d_start


@triton.jit
def _compose(a, b, c, d, u, v, a2, b2, c2, d2, u2, v2):
    """Compose h → [[a, b], [c, d]] h + [u, v] with the map that follows it."""
    return (
        a2 * a + b2 * c,
        a2 * b + b2 * d,
        c2 * a + d2 * c,
        c2 * b + d2 * d,
        a2 * u + b2 * v + u2,
        c2 * u + d2 * v + v2,
    )


@triton.jit
def _chunk(r00, r01, r10, r11, m, u, v, first, second):
    """Return a chunk's states under h ← h − m·(r h) + [u, v], from h = [first, second]."""
    maps = (1 - m * r00, -m * r01, -m * r10, 1 - m * r11, u, v)
    a, b, c, d, u, v = tl.associative_scan(maps, 0, _compose)
    return a * first + b * second + u, c * first + d * second + v


@triton.jit
def _last_row(values, CHUNK: tl.constexpr):
    is_last = tl.arange(0, CHUNK)[:, None] == CHUNK - 1
    return tl.sum(tl.where(is_last, values, 0.0), 0)[None, :]


@triton.jit
def _load_pair(pointer, pairs, mask):
    return tl.load(pointer, mask, 0.0), tl.load(pointer + pairs, mask, 0.0)


@triton.jit
def _store_pair(pointer, pairs, first, second, mask):
    tl.store(pointer, first, mask)
    tl.store(pointer + pairs, second, mask)


@triton.jit(do_not_specialize=["steps"])
def forward_kernel(
    drive, rate, mix, gain, start, states, steps, pairs, CHUNK: tl.constexpr, PAIRS: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    k = tl.program_id(1) * PAIRS + tl.arange(0, PAIRS)[None, :]
    r00, r01 = _load_pair(rate + k, pairs, k < pairs)
    r10, r11 = _load_pair(rate + 2 * pairs + k, pairs, k < pairs)
    first, second = _load_pair(start + row * 2 * pairs + k, pairs, k < pairs)
    for done in range(0, steps, CHUNK):
        t = done + tl.arange(0, CHUNK)[:, None]
        frame = row * steps + t
        cell, inside = frame * 2 * pairs + k, (t < steps) & (k < pairs)
        m, g = tl.load(mix + frame, t < steps, 0.0), tl.load(gain + frame, t < steps, 0.0)
        u, v = _load_pair(drive + cell, pairs, inside)
        firsts, seconds = _chunk(r00, r01, r10, r11, m, g * u, g * v, first, second)
        _store_pair(states + cell, pairs, firsts, seconds, inside)
        first, second = _last_row(firsts, CHUNK), _last_row(seconds, CHUNK)


@triton.jit(do_not_specialize=["steps"])
def backward_kernel(
    d_states,
    states,
    drive,
    rate,
    mix,
    gain,
    start,
    d_drive,
    d_rate,
    d_gates,
    d_start,
    steps,
    pairs,
    GATES: tl.constexpr,
    CHUNK: tl.constexpr,
    PAIRS: tl.constexpr,
):
    """The states' total gradients obey the same recurrence, backwards and with rate transposed."""
    row = tl.program_id(0).to(tl.int64)
    k = tl.program_id(1) * PAIRS + tl.arange(0, PAIRS)[None, :]
    r00, r01 = _load_pair(rate + k, pairs, k < pairs)
    r10, r11 = _load_pair(rate + 2 * pairs + k, pairs, k < pairs)
    start0, start1 = _load_pair(start + row * 2 * pairs + k, pairs, k < pairs)
    first, second = tl.zeros((1, PAIRS), tl.float32), tl.zeros((1, PAIRS), tl.float32)
    d00, d01 = tl.zeros((CHUNK, PAIRS), tl.float32), tl.zeros((CHUNK, PAIRS), tl.float32)
    d10, d11 = tl.zeros((CHUNK, PAIRS), tl.float32), tl.zeros((CHUNK, PAIRS), tl.float32)
    for done in range(0, steps, CHUNK):
        t = steps - 1 - done - tl.arange(0, CHUNK)[:, None]
        frame = row * steps + t
        cell, inside = frame * 2 * pairs + k, (t >= 0) & (k < pairs)
        m, g = tl.load(mix + frame, t >= 0, 0.0), tl.load(gain + frame, t >= 0, 0.0)
        next_m = tl.load(mix + frame + 1, (t >= 0) & (t < steps - 1), 0.0)
        u, v = _load_pair(d_states + cell, pairs, inside)
        total0, total1 = _chunk(r00, r10, r01, r11, next_m, u, v, first, second)
        first, second = _last_row(total0, CHUNK), _last_row(total1, CHUNK)
        _store_pair(d_drive + cell, pairs, g * total0, g * total1, inside)

        before0, before1 = _load_pair(states + cell - 2 * pairs, pairs, inside & (t > 0))
        before0, before1 = tl.where(t == 0, start0, before0), tl.where(t == 0, start1, before1)
        d00, d01 = d00 - m * total0 * before0, d01 - m * total0 * before1
        d10, d11 = d10 - m * total1 * before0, d11 - m * total1 * before1
        if GATES:
            u, v = _load_pair(drive + cell, pairs, inside)
            decay0, decay1 = r00 * before0 + r01 * before1, r10 * before0 + r11 * before1
            by_mix = -tl.sum(total0 * decay0 + total1 * decay1, 1)[:, None]
            by_gain = tl.sum(total0 * u + total1 * v, 1)[:, None]
            program = row * tl.num_programs(1) + tl.program_id(1)
            _store_pair(d_gates + program * 2 * steps + t, steps, by_mix, by_gain, t >= 0)

    own = d_rate + row * 4 * pairs + k
    _store_pair(own, pairs, tl.sum(d00, 0)[None, :], tl.sum(d01, 0)[None, :], k < pairs)
    _store_pair(own + 2 * pairs, pairs, tl.sum(d10, 0)[None, :], tl.sum(d11, 0)[None, :], k < pairs)
    first_m = tl.load(mix + row * steps)
    d_start0 = first - first_m * (r00 * first + r10 * second)
    d_start1 = second - first_m * (r01 * first + r11 * second)
    _store_pair(d_start + row * 2 * pairs + k, pairs, d_start0, d_start1, k < pairs)

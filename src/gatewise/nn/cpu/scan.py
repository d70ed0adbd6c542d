"""The scan on the CPU. A state is viewed as (2, pairs); see `gatewise.nn.scan`."""

import numpy as np
import torch
from torch import Tensor

from gatewise.nn.cpu.launch import launch, new_floats, simd_kernel
from gatewise.stats.arrays import Array


def forward(drive: Tensor, rate: Tensor, mix: Tensor, gain: Tensor, start: Tensor) -> Tensor:
    states = new_floats(*drive.shape)
    launch(_forward, [_paired(drive), mix, gain, _paired(start), _paired(states)], rate)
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
) -> tuple[Tensor, ...]:
    """Return the gradients of `forward`'s arguments; those of mix and gain only if `gates`."""
    d_drive = new_floats(*drive.shape)
    d_rate = rate.new_zeros(len(drive), *rate.shape)
    d_mix, d_gain, d_start = (like.new_zeros(like.shape) for like in (mix, gain, start))
    wide = (d_states, states, drive, start, d_drive, d_start, new_floats(*start.shape))
    launch(_backward, [*map(_paired, wide), mix, gain, d_rate, d_mix, d_gain], rate, gates)
    return d_drive, d_rate.sum(0), d_mix, d_gain, d_start


def _paired(tensor: Tensor) -> Tensor:
    return torch.unflatten(tensor, -1, (2, -1))


@simd_kernel
def _forward(
    drive: Array, mix: Array, gain: Array, start: Array, states: Array, rate: Array
) -> None:
    batch, steps, _, pairs = drive.shape
    for b in range(batch):
        for t in range(steps):
            before = states[b, t - 1] if t else start[b]
            m, g = mix[b, t], gain[b, t]
            for i in range(2):
                for k in range(pairs):
                    decay = rate[i, 0, k] * before[0, k] + rate[i, 1, k] * before[1, k]
                    states[b, t, i, k] = before[i, k] + (g * drive[b, t, i, k] - m * decay)


@simd_kernel
def _backward(
    d_states: Array,
    states: Array,
    drive: Array,
    start: Array,
    d_drive: Array,
    d_start: Array,
    totals: Array,
    mix: Array,
    gain: Array,
    d_rate: Array,
    d_mix: Array,
    d_gain: Array,
    rate: Array,
    gates: bool,
) -> None:
    batch, steps, _, pairs = drive.shape
    for b in range(batch):
        carried, total = d_start[b], totals[b]
        for t in range(steps - 1, -1, -1):
            before = states[b, t - 1] if t else start[b]
            m, g = mix[b, t], gain[b, t]
            for i in range(2):
                for k in range(pairs):
                    total[i, k] = d_states[b, t, i, k] + carried[i, k]
                    d_drive[b, t, i, k] = g * total[i, k]
            for j in range(2):
                for k in range(pairs):
                    first, second = m * total[0, k], m * total[1, k]
                    carried[j, k] = total[j, k] - (rate[0, j, k] * first + rate[1, j, k] * second)
                    d_rate[b, 0, j, k] -= first * before[j, k]
                    d_rate[b, 1, j, k] -= second * before[j, k]
            if gates:
                by_mix = by_gain = np.float32(0)
                for i in range(2):
                    for k in range(pairs):
                        decay = rate[i, 0, k] * before[0, k] + rate[i, 1, k] * before[1, k]
                        by_mix -= total[i, k] * decay
                        by_gain += total[i, k] * drive[b, t, i, k]
                d_mix[b, t], d_gain[b, t] = by_mix, by_gain

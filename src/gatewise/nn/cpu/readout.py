"""A block's output, skip + relu(layer_norm(states)), in one pass over memory each way."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatewise.nn.cpu.launch import launch, new_floats, simd_kernel
from gatewise.stats.arrays import Array

EPSILON = 1e-5


class _Readout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, scale: Tensor, shift: Tensor, skip: Any) -> Tensor:
        out = new_floats(*states.shape)
        moments = states.new_empty(*states.shape[:2], 2)
        ctx.skips = skip is not None
        batched = [states, skip if ctx.skips else states, out, moments]
        launch(_forward, batched, scale, shift, ctx.skips)
        ctx.save_for_backward(states, scale, shift, moments)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        states, scale, shift, moments = ctx.saved_tensors
        d_states = new_floats(*states.shape)
        d_affine = states.new_zeros(len(states), 2, len(scale))
        launch(_backward, [d_out, states, moments, d_states, d_affine], scale, shift)
        d_scale, d_shift = d_affine.sum(0)
        return d_states, d_scale, d_shift, d_out if ctx.skips else None


read_out: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor] = _Readout.apply


@simd_kernel
def standardiser(state: Array) -> tuple[np.float32, np.float32]:
    """Return a vector's mean and the inverse of its standard deviation."""
    total = squares = np.float32(0)
    for k in range(len(state)):
        total += state[k]
    mean = total / np.float32(len(state))
    for k in range(len(state)):
        squares += (state[k] - mean) * (state[k] - mean)
    return mean, np.float32(1) / np.sqrt(squares / np.float32(len(state)) + np.float32(EPSILON))


@simd_kernel
def _forward(
    states: Array, skip: Array, out: Array, moments: Array, scale: Array, shift: Array, skips: bool
) -> None:
    batch, steps, width = states.shape
    zero = np.float32(0)
    for b in range(batch):
        for t in range(steps):
            moments[b, t, 0], moments[b, t, 1] = standardiser(states[b, t])
        for t in range(steps):
            mean, inverse = moments[b, t, 0], moments[b, t, 1]
            for k in range(width):
                value = (states[b, t, k] - mean) * inverse * scale[k] + shift[k]
                value = zero if value < zero else value
                out[b, t, k] = value + skip[b, t, k] if skips else value


@simd_kernel
def _backward(
    d_out: Array,
    states: Array,
    moments: Array,
    d_states: Array,
    d_affine: Array,
    scale: Array,
    shift: Array,
) -> None:
    batch, steps, width = states.shape
    zero, share = np.float32(0), np.float32(1 / width)
    for b in range(batch):
        for t in range(steps):
            mean, inverse = moments[b, t, 0], moments[b, t, 1]
            level = slope = zero
            for k in range(width):
                unit = (states[b, t, k] - mean) * inverse
                d_value = d_out[b, t, k] * np.float32(unit * scale[k] + shift[k] > zero)
                d_affine[b, 0, k] += d_value * unit
                d_affine[b, 1, k] += d_value
                d_unit = d_value * scale[k]
                d_states[b, t, k] = d_unit
                level += d_unit
                slope += d_unit * unit
            level, slope = level * share, slope * share * inverse
            for k in range(width):
                explained = level + slope * (states[b, t, k] - mean)
                d_states[b, t, k] = (d_states[b, t, k] - explained) * inverse

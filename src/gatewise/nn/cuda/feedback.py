"""The feedback reading's fused forward pass in Triton: a program runs one sequence's whole model.

All that a program carries from step to step stays in its registers, so its threads never
exchange data through global memory.
"""

# Triton reads a kernel's annotations as its own types, so kernels have none for mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatewise.nn import reliability
from gatewise.nn.cpu.readout import EPSILON
from gatewise.nn.cuda.launch import launch
from gatewise.nn.plan import Plan

_EPSILON, _SMOOTHING = tl.constexpr(EPSILON), tl.constexpr(reliability.SMOOTHING)


def record(
    plan: Plan,
    x: Tensor,
    present: Tensor,
    hidden: Tensor,
    pooled: Tensor,
    memory: Tensor,
    features: Tensor,
) -> None:
    """Fill in the reliability `features`, and update `memory` in place."""
    depth, width = hidden.shape[1:]
    classes, units = plan.head.shape[1], plan.encoder_in.shape[1]
    drive = x @ plan.first[:-1] + plan.first[-1]
    later = plan.later if depth > 1 else plan.first  # Unread; an empty tensor has no address.
    weights = (later, plan.pairs, plan.norms, plan.head, plan.encoder_in, plan.encoder_out)
    launch(
        record_kernel,
        (len(x),),
        *(drive, present.to(torch.int32), hidden, pooled, memory.clone(), *weights, plan.floors),
        *(features, memory, x.shape[1], width // 2, classes, math.log(classes)),
        DEPTH=depth,
        LAYERS=triton.next_power_of_2(depth),
        PAIRS=triton.next_power_of_2(width // 2),
        CLASSES=triton.next_power_of_2(classes),
        UNITS=units,
        num_warps=8 if width > 64 else 4,
    )


@triton.jit
def _entry(vector, index, position):
    return tl.sum(tl.where(index == position, vector, 0.0))


@triton.jit
def _affine(weights, first, second, k, pairs, columns, pitch, wanted):
    """Return some `columns` of an affine map (2·pairs + 1, pitch) applied to [first, second]."""
    cell, mask = k[:, None] * pitch + columns[None, :], (k < pairs)[:, None] & wanted[None, :]
    products = tl.load(weights + cell, mask, 0.0) * first[:, None]
    products += tl.load(weights + pairs * pitch + cell, mask, 0.0) * second[:, None]
    return tl.sum(products, 0) + tl.load(weights + 2 * pairs * pitch + columns, wanted, 0.0)


@triton.jit
def _encode(features, encoder_in, encoder_out, floors, UNITS: tl.constexpr):
    """Return the three gates, in a vector of four."""
    four, unit = tl.arange(0, 4), tl.arange(0, UNITS)
    weights = tl.load(encoder_in + four[:, None] * UNITS + unit[None, :])
    units = tl.sum(weights * features[:, None], 0) + tl.load(encoder_in + 4 * UNITS + unit)
    weights = tl.load(encoder_out + unit[:, None] * 3 + four[None, :], four[None, :] < 3, 0.0)
    total = tl.sum(weights * tl.maximum(units, 0.0)[:, None], 0)
    total += tl.load(encoder_out + UNITS * 3 + four, four < 3, 0.0)
    floor = tl.load(floors + four, four < 3, 0.0)
    return floor + (1 - floor) * tl.sigmoid(total)


@triton.jit
def _read_out(first, second, norm, k, pairs):
    """Return relu(layer_norm([first, second]))."""
    real = k < pairs
    mean = tl.sum(first + second) / (2 * pairs)
    first, second = tl.where(real, first - mean, 0.0), tl.where(real, second - mean, 0.0)
    inverse = 1 / tl.sqrt(tl.sum(first * first + second * second) / (2 * pairs) + _EPSILON)
    first = first * inverse * tl.load(norm + k, real, 0.0)
    second = second * inverse * tl.load(norm + pairs + k, real, 0.0)
    first += tl.load(norm + 2 * pairs + k, real, 0.0)
    second += tl.load(norm + 3 * pairs + k, real, 0.0)
    return tl.maximum(first, 0.0), tl.maximum(second, 0.0)


@triton.jit(do_not_specialize=["steps"])
def record_kernel(
    drive,
    present,
    hidden,
    pooled,
    memory,
    later,
    rates,
    norms,
    head,
    encoder_in,
    encoder_out,
    floors,
    recorded,
    memory_after,
    steps,
    pairs,
    classes,
    most_entropy,
    DEPTH: tl.constexpr,
    LAYERS: tl.constexpr,
    PAIRS: tl.constexpr,
    CLASSES: tl.constexpr,
    UNITS: tl.constexpr,
):
    row, width = tl.program_id(0).to(tl.int64), 2 * pairs
    k, label, four = tl.arange(0, PAIRS), tl.arange(0, CLASSES), tl.arange(0, 4)
    layers, real = tl.arange(0, LAYERS)[:, None], k < pairs
    cell, mask = (row * DEPTH + layers) * width + k[None, :], (layers < DEPTH) & real[None, :]
    firsts, seconds = tl.load(hidden + cell, mask, 0.0), tl.load(hidden + cell + pairs, mask, 0.0)
    logits = tl.load(pooled + row * (classes + 1) + label, label < classes, 0.0)
    weight = tl.load(pooled + row * (classes + 1) + classes)
    usual, loss = tl.load(memory + 2 * row), tl.load(memory + 2 * row + 1)

    for t in range(steps):
        frame = row * steps + t
        here = tl.load(present + frame).to(tl.float32)
        shifted = tl.where(label < classes, logits, -1e30)
        shifted -= tl.max(shifted)
        total = tl.sum(tl.exp(shifted))
        proba, confidence = tl.exp(shifted) / total, 1 / total
        entropy = (tl.log(total) - tl.sum(proba * shifted)) / most_entropy
        margin = confidence - tl.max(tl.where(label == tl.argmax(proba, 0), 0.0, proba))
        loss += here * _SMOOTHING * (tl.log(total) / most_entropy - loss)
        features = tl.where(four == 2, tl.abs(confidence - usual), loss)
        features = tl.where(four == 0, entropy, tl.where(four == 1, margin, features))
        usual += here * _SMOOTHING * (confidence - usual)
        tl.store(recorded + frame * 4 + four, here * features)
        gates = here * _encode(features, encoder_in, encoder_out, floors, UNITS)
        mix = _entry(gates, four, 1)
        gain = mix * _entry(gates, four, 0)

        out0, out1 = tl.zeros((PAIRS,), tl.float32), tl.zeros((PAIRS,), tl.float32)
        for layer in tl.static_range(DEPTH):
            if layer == 0:
                u = tl.load(drive + frame * width + k, real, 0.0)
                v = tl.load(drive + frame * width + pairs + k, real, 0.0)
            else:
                weights = later + (layer - 1) * (width + 1) * width
                u = _affine(weights, out0, out1, k, pairs, k, width, real)
                v = _affine(weights, out0, out1, k, pairs, k + pairs, width, real)
            first = tl.sum(tl.where(layers == layer, firsts, 0.0), 0)
            second = tl.sum(tl.where(layers == layer, seconds, 0.0), 0)
            rate = rates + layer * 4 * pairs + k
            decay0 = tl.load(rate, real, 0.0) * first + tl.load(rate + pairs, real, 0.0) * second
            decay1 = tl.load(rate + 2 * pairs, real, 0.0) * first
            decay1 += tl.load(rate + 3 * pairs, real, 0.0) * second
            first, second = first + gain * u - mix * decay0, second + gain * v - mix * decay1
            firsts = tl.where(layers == layer, first[None, :], firsts)
            seconds = tl.where(layers == layer, second[None, :], seconds)
            first, second = _read_out(first, second, norms + layer * 2 * width, k, pairs)
            out0, out1 = out0 + first, out1 + second

        own = _affine(head, out0, out1, k, pairs, label, classes, label < classes)
        weight += here
        logits += here / tl.maximum(weight, 1.0) * (_entry(gates, four, 2) * own - logits)

    tl.store(memory_after + 2 * row, usual)
    tl.store(memory_after + 2 * row + 1, loss)

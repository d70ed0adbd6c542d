"""One state-space block: the paper's update, layer norm and a rectifier."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.nn import backend
from gatewise.nn.cpu.readout import EPSILON, read_out
from gatewise.nn.scan import scan

TRANSITIONS = ("complex", "real", "dense")
_LARGEST_NORM = 0.999


class Block(nn.Module):
    """h ← (1 − m)·h + m·(A h + g_in·B x), with m = step·g_mix; it emits relu(layer_norm(h)).

    The paper's output matrix W is the next block's B, or the head. The spectral norm of A is
    below 1 whatever the weights, so bounded inputs give bounded states under any gates.
    """

    def __init__(self, inputs: int, width: int, transition: str, step: float, skip: bool) -> None:
        super().__init__()
        self.transition, self.step, self.skip = transition, step, skip
        self.project = nn.Linear(inputs, width)
        self.norm = nn.LayerNorm(width, eps=EPSILON)
        modes = width // 2 if transition == "complex" else width
        # Modes start with memories of 2 to 20 steps, and periods of 2.5 to 60.
        radius = torch.exp(-1 / torch.empty(modes).uniform_(math.log(2), math.log(20)).exp())
        if transition == "dense":
            self.matrix = nn.Parameter(torch.diag(radius))
        else:
            self.radius = nn.Parameter(radius.logit())
        if transition == "complex":
            self.angle = nn.Parameter(torch.empty(modes).uniform_(math.log(0.1), math.log(2.5)))

    def coefficients(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return step·(1 − A) as `scan` takes it, and the weight and bias of step·B."""
        weight, bias = self.project.weight, self.project.bias
        dtype = torch.promote_types(weight.dtype, torch.float32)
        if self.transition == "dense":
            matrix = self.matrix.to(dtype)
            matrix = _LARGEST_NORM * matrix / torch.linalg.matrix_norm(matrix, 2).clamp(min=1)
            identity = torch.eye(len(matrix), dtype=dtype, device=matrix.device)
            return self.step * (identity - matrix), self.step * weight, self.step * bias
        radius = _LARGEST_NORM * self.radius.to(dtype).sigmoid()
        if self.transition == "complex":
            angle = self.angle.to(dtype).exp()
            real, imaginary = 1 - radius * angle.cos(), radius * angle.sin()
            entries = [real, imaginary, -imaginary, real]
            radius = radius.repeat(2)
        else:
            first, second = (1 - radius).chunk(2)
            entries = [first, torch.zeros_like(first), torch.zeros_like(first), second]
        # B shrinks with a mode's memory, so that slow modes do not drown out the others.
        size = (self.step * (1 - radius.square()).sqrt()).to(weight.dtype)
        return self.step * torch.stack(entries).view(2, 2, -1), size[:, None] * weight, size * bias

    def forward(self, x: Tensor, mix: Tensor, gain: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, (batch, steps, width), and the last state, (batch, width)."""
        rate, weight, bias = self.coefficients()
        states = scan(functional.linear(x, weight, bias), rate, mix, gain, start)
        scale, shift = self.norm.weight.to(states.dtype), self.norm.bias.to(states.dtype)
        if backend.choose(states) == "numba":
            out = read_out(states, scale, shift, x.float() if self.skip else None)
        else:
            out = functional.layer_norm(states, scale.shape, scale, shift, EPSILON).relu()
            out = out + x if self.skip else out
        return out.to(x.dtype), states[:, -1]

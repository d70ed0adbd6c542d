"""The feedback reading, in which each step's gates depend on the model's logits so far.

The features carry no gradient. So one fused pass through the whole model records them, and the
model then runs its ordinary scans, forward and backward, with the gates known.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gatewise.nn import backend, reliability
from gatewise.nn.cpu import step as numba_kernels
from gatewise.nn.plan import lay_out

if TYPE_CHECKING:
    from gatewise.nn.model import State, TrustGatedSSM

# The Triton kernel holds a whole matrix in a thread block's registers.
_LARGEST_ON_GPU = 128


@torch.no_grad()
def record(
    model: "TrustGatedSSM", x: Tensor, present: Tensor, state: "State"
) -> tuple[Tensor, Tensor]:
    """Return the reliability features, (batch, steps, 4), and the memory to go on with."""
    name = backend.choose(state.hidden)
    if name == "numba":
        return _fused(numba_kernels.record, model, x, present, state)
    fits = max(model.width, model.classes) <= _LARGEST_ON_GPU
    if name == "triton" and fits and model.blocks[0].transition != "dense":
        from gatewise.nn.cuda import feedback as triton_kernels

        trial = (model, x[:2, :16], present[:2, :16], type(state)(*(part[:2] for part in state)))
        fast = partial(_fused, triton_kernels.record)
        sizes = (x.shape[2], model.classes, model.width, len(model.blocks), model.trust)
        key = ("feedback kernel", x.device, *sizes)
        with torch.autocast(x.device.type, enabled=False):
            if backend.proven(key, partial(fast, *trial), partial(reference, *trial)):
                return fast(model, x, present, state)
    return reference(model, x, present, state)


def reference(
    model: "TrustGatedSSM", x: Tensor, present: Tensor, state: "State"
) -> tuple[Tensor, Tensor]:
    """`record` as a loop of single steps through the model."""
    recorded = []
    for frame, here in zip(x.split(1, 1), present.split(1, 1), strict=True):
        features, memory = reliability.features(state.logits[:, None], here, state.memory)
        gates = model.open_gates(model.encoder(features), here)
        state = model.advance(frame, gates, here, state._replace(memory=memory))
        recorded.append(features * here[..., None])
    return torch.cat(recorded, 1), state.memory


def _fused(
    kernel: Callable[..., None], model: "TrustGatedSSM", x: Tensor, present: Tensor, state: "State"
) -> tuple[Tensor, Tensor]:
    hidden, memory = (
        part.clone(memory_format=torch.contiguous_format) for part in (state.hidden, state.memory)
    )
    pooled = torch.cat([state.logits, state.weight[:, None]], 1)
    features = hidden.new_zeros(*present.shape, 4)
    kernel(lay_out(model), x.float(), present, hidden, pooled, memory, features)
    return features, memory

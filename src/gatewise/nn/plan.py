"""A model's weights, laid out for the kernels that run all of it a step at a time."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from gatewise.nn.cpu.launch import as_array

if TYPE_CHECKING:
    from gatewise.nn.model import TrustGatedSSM

NONE, INNOVATION, FEEDBACK, EVIDENCE = range(4)
_READINGS = {"none": NONE, "innovation": INNOVATION, "feedback": FEEDBACK, "evidence": EVIDENCE}


class Plan(NamedTuple):
    """Each affine map is (inputs + 1, outputs), with its bias last. Parts not in use are empty."""

    first: Any  # the first block's B
    later: Any  # (depth − 1, width + 1, width), the other blocks' B
    pairs: Any  # (depth, 2, 2, width / 2), the rates of a diagonal A
    dense: Any  # (depth, width, width), the rates of a dense A
    norms: Any  # (depth, 2, width), scale and shift
    head: Any
    floors: Any
    encoder_in: Any
    encoder_out: Any
    probe: Any
    table: Any
    limits: Any
    regression: Any
    sensitivity: Any
    reading: int

    def on_cpu(self) -> "Plan":
        """Return the plan with arrays in place of tensors."""
        return Plan._make([*(as_array(part.cpu()) for part in self[:-1]), self.reading])


@torch.no_grad()
def lay_out(model: "TrustGatedSSM") -> Plan:
    """Copy the model's present weights into float32 tensors on its device."""

    def affine(weight: Any, bias: Any) -> torch.Tensor:
        return torch.cat([weight.T, bias[None]])

    def empty(dimensions: int) -> torch.Tensor:
        return model.floors.new_zeros([0] * dimensions)

    blocks: list[Any] = list(model.blocks)
    coefficients = [block.coefficients() for block in blocks]
    rates = torch.stack([rate for rate, _, _ in coefficients])
    first, *later = (affine(weight, bias) for _, weight, bias in coefficients)
    encoder, probe, source = (getattr(model, n, None) for n in ("encoder", "probe", "innovation"))
    parts = [
        first,
        torch.stack(later) if later else empty(3),
        *((rates, empty(3)) if rates.ndim == 4 else (empty(4), rates)),
        torch.stack([torch.stack([block.norm.weight, block.norm.bias]) for block in blocks]),
        affine(model.head.weight, model.head.bias),
        model.floors,
        affine(encoder.first, encoder.first_bias) if encoder else empty(2),
        affine(encoder.second, encoder.second_bias) if encoder else empty(2),
        affine(probe.weight, probe.bias) if probe else empty(2),
        *((source.table, source.limits, source.regression) if source else map(empty, (2, 1, 2))),
        model.changes.sensitivity if model.changes else empty(1),
    ]
    copies = (part.to(torch.float32, copy=True).contiguous() for part in parts)
    return Plan._make([*copies, _READINGS[model.reading]])

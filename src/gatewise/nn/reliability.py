"""The paper's four reliability features, and the encoders that turn them into gates."""

import math

import torch
from torch import Tensor, nn

from gatewise.nn.scan import scan

SMOOTHING = 0.1
_HIDDEN = 64


def features(logits: Tensor, present: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """Return entropy, margin, change of confidence and loss proxy, and the memory to go on with.

    `logits` is (batch, steps, classes) and the features are (batch, steps, 4), each between 0
    and 1. With no label at hand, the loss proxy is a moving average of −log confidence. `memory`,
    (batch, 2), holds that average and that of the confidence; steps not `present` leave it alone.
    No gradient flows back.
    """
    log_proba = logits.detach().to(memory.dtype).where(present[..., None], 0).log_softmax(-1)
    proba, most = log_proba.exp(), math.log(logits.shape[-1])
    confidence, runner_up = proba.topk(2).values.unbind(-1)
    share = SMOOTHING * present.to(memory.dtype)
    identity = torch.eye(2, dtype=memory.dtype, device=memory.device)[..., None]
    observed = torch.stack([confidence, -confidence.log() / most], -1)
    averages = scan(observed, identity, share, share, memory)
    usual = torch.cat([memory[:, None, 0], averages[:, :-1, 0]], 1)
    entropy = torch.special.entr(proba).sum(-1) / most
    columns = [entropy, confidence - runner_up, (confidence - usual).abs(), averages[..., 1]]
    return torch.stack(columns, -1), averages[:, -1]


def blank_memory(batch: int, classes: int, like: Tensor) -> Tensor:
    """Return the memory of a model that has so far only guessed."""
    memory = like.new_ones(batch, 2)
    memory[:, 0].fill_(1 / classes)
    return memory


class Encoder(nn.Module):
    """Maps the four features to how far the input, mix and temperature gates open, from 0 to 1.

    The learned encoder is the paper's two-layer perceptron. The hand-set one is a fixed affine
    map and a sigmoid, written as two layers too: the features are never negative, so an identity
    layer and its rectifier pass them unchanged.
    """

    first: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor

    def __init__(self, learned: bool) -> None:
        super().__init__()
        if learned:
            first, second = nn.Linear(4, _HIDDEN), nn.Linear(_HIDDEN, 3)
            nn.init.constant_(second.bias, 2.0)
            self.first, self.first_bias = first.weight, first.bias
            self.second, self.second_bias = second.weight, second.bias
        else:
            self.register_buffer("first", torch.eye(4))
            self.register_buffer("first_bias", torch.zeros(4))
            # A guess opens the gates to 27%, and a steady, certain answer to 98%.
            self.register_buffer("second", torch.tensor([[-2.0, 2.0, -2.0, -1.0]] * 3))
            self.register_buffer("second_bias", torch.full((3,), 2.0))

    def forward(self, features: Tensor) -> Tensor:
        hidden = nn.functional.linear(features.to(self.first.dtype), self.first, self.first_bias)
        return nn.functional.linear(hidden.relu(), self.second, self.second_bias).sigmoid()

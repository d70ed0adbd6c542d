"""The heads, and training by the paper's appendix C, with or without the backbone."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.trust_paper.backbone import DEVICE, Backbone
from gatewise.io.atomic import replacing
from gatewise.nn import GATES, Output, TrustGatedSSM
from gatewise.stats.arrays import Floats

_PADDING = 4


@dataclass(frozen=True)
class Head:
    """What reads the feature map: `"linear"` on its mean, or a state-space model's trust source."""

    kind: str
    gates: tuple[str, ...] = GATES


@dataclass(frozen=True)
class Protocol:
    """How to train. `dropout` is the share of channels that the head does not see."""

    batch_size: int
    epochs: int
    dropout: float
    linear_rate: float
    sequence_rate: float = 1e-3
    backbone_rate: float = 0.01


class Network(nn.Module):
    """A head on features, or on images if it is given a backbone."""

    def __init__(
        self, head: Head, channels: int, classes: int, backbone: Backbone | None = None
    ) -> None:
        super().__init__()
        self.backbone = nn.Identity() if backbone is None else backbone
        self.dropout = nn.Dropout1d(0.0)
        self.is_linear = head.kind == "linear"
        self.head = (
            nn.Linear(channels, classes)
            if self.is_linear
            else TrustGatedSSM(channels, classes, depth=2, trust=head.kind, gates=head.gates)
        )

    def forward(self, x: Tensor) -> Output | Tensor:
        x = self.dropout(self.backbone(x).float().mT).mT
        return self.head(x.mean(1) if self.is_linear else x)


def train(
    network: Network, inputs: Tensor, labels: Tensor, protocol: Protocol, seed: int, path: Path
) -> None:
    """Train with Adam for the head and SGD for a backbone, on a cosine schedule.

    `path` gets a checkpoint after each epoch, and an interrupted run goes on to the same result.
    """
    network.to(DEVICE).train()
    network.dropout.p = protocol.dropout
    rate = protocol.linear_rate if network.is_linear else protocol.sequence_rate
    optimisers = {torch.optim.Adam(network.head.parameters(), weight_decay=1e-4, fused=True): rate}
    if backbone := list(network.backbone.parameters()):
        sgd = torch.optim.SGD(backbone, momentum=0.9, weight_decay=5e-4)
        optimisers[sgd] = protocol.backbone_rate
    parts, done = [network, *optimisers], 0
    if path.exists():
        done, states = torch.load(path, DEVICE, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    for epoch in range(done, protocol.epochs):
        torch.manual_seed(int(np.random.default_rng([seed, epoch]).integers(2**62)))
        batches = torch.randperm(len(labels)).split(protocol.batch_size)
        for number, rows in enumerate(batches):
            progress = (epoch + number / len(batches)) / protocol.epochs
            x, y = inputs[rows], labels[rows].to(DEVICE)
            out = network((augment(x) if backbone else x).to(DEVICE))
            network.zero_grad()
            (
                out.loss(y) if isinstance(out, Output) else nn.functional.cross_entropy(out, y)
            ).backward()
            for optimiser, peak in optimisers.items():
                optimiser.param_groups[0]["lr"] = peak * (1 + math.cos(math.pi * progress)) / 2
                optimiser.step()
        with replacing(path) as scratch:
            torch.save((epoch + 1, [part.state_dict() for part in parts]), scratch)
    network.eval()


def augment(images: Tensor) -> Tensor:
    """Shift each image, (n, h, w, 3), by up to four pixels, and mirror half of them."""
    count, height, width, _ = images.shape
    padded = nn.functional.pad(images, (0, 0, *[_PADDING] * 4))
    top, left = torch.randint(2 * _PADDING + 1, (2, count, 1))
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    columns = columns.where(torch.rand(count, 1) < 0.5, columns.flip(1))
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]


@torch.no_grad()
def logits_of(network: Network, inputs: Tensor) -> Floats:
    outputs = (network(batch.to(DEVICE)) for batch in inputs.split(128))
    logits = [out.logits if isinstance(out, Output) else out for out in outputs]
    return torch.cat(logits).double().cpu().numpy()

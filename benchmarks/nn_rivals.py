"""A GRU that is trained, scaled and called exactly as the gated model is."""

import torch
from torch import nn

from gatewise.nn import Output, SequenceClassifier
from gatewise.nn.changes import Changes


class PooledGRU(nn.Module):
    """`torch.nn.GRU`, on the same values and changes, averaged over the steps that have values."""

    def __init__(self, channels, classes, width, depth):
        super().__init__()
        self.changes = Changes(channels)
        self.gru = nn.GRU(2 * channels, width, depth, batch_first=True)
        self.head = nn.Linear(width, classes)

    def fit_inputs(self, x):
        self.changes.fit(x)
        return self

    def forward(self, x):
        present = ~x.isnan().all(2, keepdim=True)
        lengths = torch.full((len(x),), x.shape[1], device=x.device)
        both, _ = self.changes(x, lengths, torch.full_like(x[:, 0], torch.nan))
        pooled = (self.gru(both)[0] * present).sum(1) / present.sum(1).clamp(min=1)
        return Output(self.head(pooled), None, None, None, None)


class GRUClassifier(SequenceClassifier):
    def _build(self, architecture, channels, classes):
        return PooledGRU(channels, classes, architecture.width, architecture.depth)

"""An optional input stage that sets each value's change since the last frame beside the value."""

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.nn import backend
from gatewise.nn.cpu import changes as numba_kernels
from gatewise.nn.innovation_rules import FOREVER, LARGEST


class Changes(nn.Module):
    """Appends changes on a fourth-root scale, where faint motion shows as well as strong motion.

    In standardised values alone, a tremor of a hundredth of a channel's range is all but lost.
    A change from or to a missing value is 0.
    """

    sensitivity: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("sensitivity", torch.full((channels,), 4.0))

    def fit(self, x: Tensor) -> None:
        """Make each channel's unit a quarter of its median change, among those that are not 0."""
        sizes = x.detach().to("cpu", torch.float32).diff(dim=1).abs().flatten(0, 1).numpy()
        for channel, column in enumerate(sizes.T):
            column = column[(column > 1 / LARGEST) & (column < LARGEST)]
            self.sensitivity[channel] = 4 / float(np.median(column)) if len(column) else 4.0

    def forward(self, x: Tensor, lengths: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """Return (batch, steps, 2·channels), with missing values as 0, and the last frames."""
        frames = x.to(last.dtype)
        if backend.choose(frames) == "numba" and not (x.requires_grad or last.requires_grad):
            both = numba_kernels.with_changes(frames, last, self.sensitivity.float())
        else:
            both = reference(frames, last, self.sensitivity)
        final = frames[torch.arange(len(x), device=x.device), (lengths - 1).clamp(min=0)]
        final = final.where(final.abs() <= LARGEST, FOREVER)
        return both.to(x.dtype), final.where(lengths[:, None] > 0, last)


def reference(x: Tensor, last: Tensor, sensitivity: Tensor) -> Tensor:
    frames = torch.cat([last[:, None], x], 1)
    seen = frames.abs() <= LARGEST
    frames = frames.where(seen, 0)
    change = frames.diff(dim=1) * sensitivity * (seen[:, 1:] & seen[:, :-1])
    return torch.cat([frames[:, 1:], numba_kernels.SIZE * change / (1 + change.abs()) ** 0.75], 2)

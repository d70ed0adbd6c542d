"""A ResNet whose last feature map is a sequence, and a cache of its frozen features."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from gatewise.io.atomic import replacing
from gatewise.stats.arrays import Array

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_CHUNK, _BATCH = 1000, 25


class Backbone(nn.Module):
    """Maps uint8 images, (n, h, w, 3), to the feature map read row by row, (n, steps, channels)."""

    def __init__(self, name: str, pixels: int) -> None:
        from transformers import ResNetForImageClassification  # slow, and not needed with a cache

        super().__init__()
        self.pixels = pixels
        resnet = ResNetForImageClassification.from_pretrained(name).resnet
        self.resnet = resnet.to(memory_format=torch.channels_last)
        self.channels = self.resnet.config.hidden_sizes[-1]
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]))
        self.register_buffer("spread", 255 * torch.tensor([0.229, 0.224, 0.225]))

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.spread).permute(0, 3, 1, 2)
        x = nn.functional.interpolate(x, self.pixels, mode="bilinear")
        with torch.autocast(x.device.type, torch.bfloat16, enabled=_has_bfloat16(x.device)):
            feature_map = self.resnet(x).last_hidden_state
        return feature_map.float().flatten(2).transpose(1, 2)


def cached_features(
    folder: Path, backbone: Callable[[], Backbone], images: Callable[[], Array], count: int
) -> Tensor:
    """Return float16 features of `count` images. Finished chunks in `folder` are not made again."""
    backbone, images = cache(backbone), cache(images)
    paths = {start: folder / f"{start}.npy" for start in range(0, count, _CHUNK)}
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [start for start, path in paths.items() if not path.exists()]:
        for start in track(missing, folder.name, console=Console(stderr=True), transient=True):
            batches = torch.from_numpy(images()[start : start + _CHUNK]).split(_BATCH)
            network = backbone().to(DEVICE).eval()
            with torch.no_grad():
                features = torch.cat([network(batch.to(DEVICE)).half().cpu() for batch in batches])
            save_array(paths[start], features.numpy())
    return torch.from_numpy(np.concatenate([np.load(path, "r") for path in paths.values()]))


def save_array(path: Path, array: Array) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def _has_bfloat16(device: torch.device) -> bool:
    """Where the hardware lacks it, bfloat16 is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

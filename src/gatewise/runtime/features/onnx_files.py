"""What an embedding model's own files say: where its weights lie, and how it pools tokens."""

import json
import mmap
import re
from pathlib import Path
from typing import Literal

from gatewise.core.errors import InputError

Pooling = Literal["mean", "cls", "max", "lasttoken"]

# As sentence-transformers writes them: the value of "pooling_mode", or a flag for each.
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}
# In protobuf's encoding: the key "location" of a tensor's external data, and its value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def weight_files(model: Path) -> list[Path]:
    """Return the files, such as model.onnx_data, in which a graph says that its weights lie."""
    if not model.stat().st_size:
        raise InputError(f"The embedding model {model} is empty.")
    names = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        for found in _LOCATION.finditer(graph):
            length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(found[1]))
            names.add(graph[found.end() : found.end() + length].decode(errors="replace"))
    paths = [model.parent / name for name in sorted(names)]
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"The embedding model {model} has weights in {missing[0]}; it is missing.")
    return paths


def read_pooling(folder: Path) -> Pooling:
    """Return the pooling that a folder's 1_Pooling/config.json names. Without it, the mean."""
    path = min(folder.glob("*_Pooling/config.json"), default=None)
    if path is None:
        return "mean"
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} must hold a JSON object: {error}") from None
    prefix = "pooling_mode_"
    flagged = [key.removeprefix(prefix) for key, on in config.items() if on and prefix in key]
    mode = str(config.get("pooling_mode") or " and ".join(flagged))
    if mode not in _POOLINGS:
        raise InputError(
            f"{path} must name one pooling: mean, cls, max or lasttoken; got {mode!r}."
        )
    return _POOLINGS[mode]

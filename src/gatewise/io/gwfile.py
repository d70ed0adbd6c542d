"""The .gw file: a JSON manifest and arrays in one safetensors container. Loading runs no code.

A class can be stored if it is listed in `_KINDS` and follows `Storable`. Its state is a tree of
msgspec structs, plain values and arrays. msgspec checks the types when loading, and each struct's
`__post_init__` checks shapes and indices.
"""

import hashlib
import json
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, get_args

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from gatewise.io.atomic import replacing
from gatewise.stats.arrays import Array

FORMAT_VERSION = 1

_KINDS = {
    "Certificate": "gatewise",
    "GroupCertificates": "gatewise",
    "Router": "gatewise",
    "RoutedRegressor": "gatewise",
    "RoutedClassifier": "gatewise",
    "Ladder": "gatewise",
    "RiskMonitor": "gatewise",
    "ConformalSets": "gatewise",
    "OnlineSets": "gatewise",
    "OnlineTemperature": "gatewise",
    "ReviewBudget": "gatewise",
    "SequenceClassifier": "gatewise.nn",
}


class Storable(Protocol):
    """What `save` and `load` ask of a class."""

    state_type: ClassVar[Any]

    def to_state(self) -> Any: ...

    @classmethod
    def from_state(cls, state: Any) -> Self: ...


def save(obj: Storable, path: str | PathLike[str]) -> None:
    """Write a fitted gatewise object to `path`. An existing file is replaced only on success."""
    kind = type(obj).__name__
    if kind not in _KINDS:
        raise TypeError(f"obj must be one of gatewise's {', '.join(_KINDS)}; got a {kind}.")
    arrays: dict[str, Array] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"A .gw file cannot hold {value!r}.")
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}

    state = msgspec.to_builtins(obj.to_state(), enc_hook=set_aside)
    manifest = json.dumps({"kind": kind, "state": state})
    metadata = {
        "gatewise": str(FORMAT_VERSION),
        "manifest": manifest,
        "sha256": _digest(manifest, arrays),
    }
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


def load(path: str | PathLike[str], **handed_back: Any) -> Any:
    """Read what `save` wrote.

    A routed model's file holds the models that the runtime can express. Hand any other back as
    `reference`, `surrogate` or `gate`. Without its reference the model loads for routing only.
    `embedding` names the folder of an embedding model that has moved.
    """
    manifest, arrays = _read(Path(path))

    def take_back(annotation: Any, value: dict[str, str]) -> Array:
        array = arrays[value["array"]]
        (dtype,) = get_args(get_args(annotation)[1])
        if dtype is not Any and array.dtype != dtype:
            raise ValueError(f"expected {np.dtype(dtype)} values, found {array.dtype}")
        return array

    try:
        content = json.loads(manifest)
        kind = content["kind"]
        if kind not in _KINDS:
            raise ValueError(f"it holds a {kind!r}, which needs a newer gatewise")
        cls = getattr(import_module(_KINDS[kind]), kind)
        obj = cls.from_state(msgspec.convert(content["state"], cls.state_type, dec_hook=take_back))
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid .gw file: {error}") from error
    if any(model is not None for model in handed_back.values()):
        if not hasattr(obj, "hand_back"):
            raise ValueError(f"{path} holds a {kind}, to which no model can be handed back.")
        obj.hand_back(**handed_back)
    return obj


def _read(path: Path) -> tuple[str, dict[str, Array]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, framework="numpy") as container:
            metadata = container.metadata() or {}
            version = int(metadata["gatewise"])
            arrays = {name: container.get_tensor(name) for name in container.offset_keys()}
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a .gw file, or is damaged or cut short.") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this gatewise reads up to "
            f"{FORMAT_VERSION}. Upgrade gatewise."
        )
    manifest = metadata.get("manifest", "")
    if metadata.get("sha256") != _digest(manifest, arrays):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    return manifest, arrays


def _digest(manifest: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()

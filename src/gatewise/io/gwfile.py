"""The .gw file: a JSON manifest and arrays in one safetensors container. Loading runs no code.

Every router and compiled model is stored as its `Policy`. Another class can be stored if it is
listed in `_OTHERS` and has a `state_type`, `to_state` and `from_state`. A state is a tree of
msgspec structs, plain values and arrays. msgspec checks the types when loading, and each struct's
`__post_init__` checks shapes and indices.
"""

import hashlib
import json
from importlib import import_module
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    BinaryIO,
    NamedTuple,
    cast,
    get_args,
)

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from gatewise.core.errors import FileFormatError, InputError, InputTypeError
from gatewise.io.atomic import replacing
from gatewise.io.migrations import migrate
from gatewise.stats.arrays import Array

if TYPE_CHECKING:
    from gatewise.runtime.policy import Policy

FORMAT_VERSION = 2
MOST_BYTES = 8 * 2**30
MOST_HEADER_BYTES = 64 * 2**20

# These all store a `Policy`, and differ only in the estimator that `load` puts around it.
_POLICIES = ("CompiledModel", "Ladder", "RoutedClassifier", "RoutedRegressor", "Router")
_OTHERS = {
    "Certificate": "gatewise",
    "ConformalIntervals": "gatewise",
    "ConformalSets": "gatewise",
    "GroupCertificates": "gatewise",
    "MonitoredRouter": "gatewise",
    "OnlineIntervals": "gatewise",
    "OnlineSets": "gatewise",
    "OnlineTemperature": "gatewise",
    "ReviewBudget": "gatewise",
    "RiskMonitor": "gatewise",
    "SequenceClassifier": "gatewise.nn",
}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save(obj: Any, path: str | PathLike[str]) -> None:
    """Write a fitted gatewise object to `path`. An existing file is replaced only on success."""
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(to_bytes(obj))


def load(path: str | PathLike[str], **handed_back: Any) -> Any:
    """Read what `save` wrote.

    A routed model's file holds the models that the runtime can express. Hand any other back as
    `reference`, `surrogate` or `gate`. Without its reference the model loads for routing only.
    `embedding` names the folder of an embedding model that has moved.
    """
    stored = read(Path(path), **handed_back)
    if stored.kind not in _POLICIES:
        return stored.content
    if stored.kind == "CompiledModel":
        from gatewise.runtime.compiled_model import CompiledModel

        return CompiledModel(stored.content)
    from gatewise.routing import estimator_of

    return estimator_of(stored.content)


def load_policy(path: str | PathLike[str], **handed_back: Any) -> "Policy":
    """Read a router for inference alone, which needs no scikit-learn. It takes what `load` does."""
    stored = read(Path(path), **handed_back)
    if stored.kind not in _POLICIES:
        raise InputError(f"{path} holds a {stored.kind}, not a router or routed model.")
    return cast("Policy", stored.content)


class Stored(NamedTuple):
    """A file's `content`, which is a `Policy` for any router. `checksum` depends on it alone."""

    kind: str
    content: Any
    checksum: str


def read(path: Path, **handed_back: Any) -> Stored:
    """Read a file of any kind."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    _check_size(path.stat().st_size, 0, str(path))
    with path.open("rb") as file:
        stored = _read(file, str(path))
    if all(model is None for model in handed_back.values()):
        return stored
    if stored.kind in _POLICIES:
        return stored._replace(content=_storage().hand_back(stored.content, **handed_back))
    if not hasattr(stored.content, "hand_back"):
        raise InputError(f"{path} holds a {stored.kind}, which takes nothing back.")
    stored.content.hand_back(**handed_back)
    return stored


def from_bytes(content: bytes) -> Any:
    """Read what `to_bytes` gave."""
    return _read(BytesIO(content), "The stored state").content


def to_bytes(obj: Any) -> bytes:
    """Return the content of the file that `save` would write."""
    kind = type(obj).__name__
    if kind in (*_POLICIES, "Policy"):
        policy = obj if kind == "Policy" else obj.to_policy()
        kind, state = policy.provenance.estimator, _storage().PolicyState.of(policy)
    elif kind in _OTHERS:
        state = obj.to_state()
    else:
        allowed = ", ".join([*_POLICIES, "Policy", *_OTHERS])
        raise InputTypeError(f"obj must be one of gatewise's {allowed}; got a {kind}.")
    arrays: dict[str, Array] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise InputTypeError(f"A .gw file cannot hold {value!r}.")
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}

    manifest = json.dumps({"kind": kind, "state": msgspec.to_builtins(state, enc_hook=set_aside)})
    _check_size(sum(array.nbytes for array in arrays.values()), len(manifest), f"This {kind}")
    metadata = {
        "gatewise": str(FORMAT_VERSION),
        "manifest": manifest,
        "sha256": _digest(manifest, arrays),
    }
    content = safetensors.numpy.save(arrays, metadata)
    _check_size(len(content), int.from_bytes(content[:8], "little"), f"This {kind}")
    return content


def _read(file: BinaryIO, name: str) -> Stored:
    damaged = f"{name} is not a .gw file, or is damaged or cut short."
    try:  # the header comes first, so that some other large file is refused unread
        header_size = min(int.from_bytes(file.read(8), "little"), MOST_HEADER_BYTES)
        metadata = json.loads(file.read(header_size))["__metadata__"]
        version = int(metadata["gatewise"])
    except _MALFORMED as error:
        raise FileFormatError(damaged) from error
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{name} has format version {version}, and this gatewise reads up to "
            f"{FORMAT_VERSION}. Upgrade gatewise."
        )
    try:
        file.seek(0)
        arrays, manifest = safetensors.numpy.load(file.read()), metadata["manifest"]
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise FileFormatError(damaged) from error
    if metadata.get("sha256") != _digest(manifest, arrays):
        raise FileFormatError(f"{name} is damaged: its content does not match its checksum.")
    try:
        return Stored(*_build(version, manifest, arrays), metadata["sha256"])
    except _MALFORMED as error:
        raise FileFormatError(f"{name} is not a valid .gw file: {error}") from error


def _build(version: int, manifest: str, arrays: dict[str, Array]) -> tuple[str, Any]:
    def take_back(annotation: Any, value: dict[str, str]) -> Array:
        array = arrays.pop(value["array"])  # used once, so that the file's size bounds the work
        (dtype,) = get_args(get_args(annotation)[1])
        if dtype is not Any and array.dtype != dtype:
            raise FileFormatError(f"expected {np.dtype(dtype)} values, found {array.dtype}")
        return array

    content = json.loads(manifest)
    kind = content["kind"]
    state = migrate(version, kind, content["state"])
    if kind in _POLICIES:
        return kind, msgspec.convert(state, _storage().PolicyState, dec_hook=take_back).to_policy()
    if kind not in _OTHERS:
        raise FileFormatError(f"it holds a {kind!r}, which needs a newer gatewise")
    cls = getattr(import_module(_OTHERS[kind]), kind)
    return kind, cls.from_state(msgspec.convert(state, cls.state_type, dec_hook=take_back))


def _storage() -> Any:
    """Import the runtime only for a file that needs it, since Numba is slow to load."""
    return import_module("gatewise.runtime.storage")


def _check_size(n_bytes: int, n_header_bytes: int, name: str) -> None:
    if n_bytes > MOST_BYTES:
        raise InputError(f"{name} takes {n_bytes / 2**30:.1f} GiB; a .gw file has at most 8.")
    if n_header_bytes > MOST_HEADER_BYTES:
        raise InputError(f"{name} has over 64 MiB of names and categories. Is a feature an id?")


def _digest(manifest: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()

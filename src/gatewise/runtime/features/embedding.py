"""Sentence embeddings from an ONNX model, such as MiniLM. They need the `embeddings` extra."""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from gatewise.core.errors import InputError, MissingExtraError
from gatewise.runtime.features.onnx_files import Pooling, read_pooling, weight_files
from gatewise.runtime.features.words import Tokens
from gatewise.runtime.threads import THREADS
from gatewise.stats.arrays import Floats, Ints

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MOST_TOKENS = 256
BATCH_TOKENS = 2048


class Embedding(msgspec.Struct, frozen=True, tag=True):
    """Names a model by its `source`, and pins it by a hash of its weights and its tokenizer.

    `pooling` makes one vector of a text's tokens, unless the model does so itself. It is None in
    files of release 0.1.0, which were certified on the mean of the first output with every position
    0, and whose hash leaves out any weights beside the graph. They are still read that way.
    """

    source: str
    sha256: str
    n_terms: int
    pooling: Pooling | None = None

    @classmethod
    def open(cls, source: str | os.PathLike[str]) -> Self:
        """`source` is MiniLM's name on Hugging Face, or a folder laid out like that model."""
        name = _full_name(source)
        pooling = "mean" if name == MINILM else read_pooling(Path(name))
        digest = _digest(name, with_weights=True)
        return cls(name, digest, cls(name, digest, 0, pooling).vectors(["width"]).shape[1], pooling)

    def moved_to(self, source: str | os.PathLike[str]) -> Self:
        """Return the same embedding, read from a copy of its model."""
        name = _full_name(source)
        if _digest(name, with_weights=self.pooling is not None) != self.sha256:
            raise InputError(f"The embedding model at {source} is not the one that was certified.")
        return msgspec.structs.replace(self, source=name)

    def vectors(self, texts: Sequence[str], tokens: Tokens | None = None) -> Floats:
        """Return (texts, dimensions): a text's first 256 tokens as one vector of length 1."""
        if not texts:
            return np.empty((0, self.n_terms))
        session, tokenizer = _session(self.source, self.sha256, self.pooling is not None)
        return _encode(session, tokenizer, texts, self.pooling)

    def project(self, texts: Sequence[str], tokens: Tokens, weights: Floats) -> Floats:
        """Return `vectors @ weights`."""
        return np.asarray(np.einsum("td,do->to", self.vectors(texts), weights))


def _full_name(source: str | os.PathLike[str]) -> str:
    return MINILM if source == MINILM else str(Path(source).resolve())


def _files(source: str) -> tuple[Path, Path]:
    if source != MINILM:
        return _files_in(Path(source))
    model, tokenizer = (
        _import("huggingface_hub").hf_hub_download(MINILM, name, revision=MINILM_REVISION)
        for name in ("onnx/model.onnx", "tokenizer.json")
    )
    return Path(model), Path(tokenizer)


def _files_in(folder: Path) -> tuple[Path, Path]:
    models = [
        path for path in (folder / "model.onnx", folder / "onnx/model.onnx") if path.is_file()
    ]
    if not models or not (folder / "tokenizer.json").is_file():
        raise InputError(
            f"embedding must be {MINILM!r} or a folder with tokenizer.json and model.onnx (or "
            f"onnx/model.onnx); got {str(folder)!r}."
        )
    return models[0], folder / "tokenizer.json"


def _digest(source: str, with_weights: bool) -> str:
    model, tokenizer = _files(source)
    digest = hashlib.sha256()
    for path in (model, tokenizer, *(weight_files(model) if with_weights else ())):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@lru_cache(maxsize=2)
def _session(source: str, sha256: str, with_weights: bool) -> tuple[Any, Any]:
    files = _files(source)
    if _digest(source, with_weights) != sha256:
        raise InputError(
            f"The embedding model at {source!r} is not the one that was certified. Pass a copy of "
            "that one to gatewise.load(path, embedding=...), or fit anew."
        )
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports home by default
    runtime = _import("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = runtime.InferenceSession(files[0], options, providers=["CPUExecutionProvider"])
    return session, _tokenizer(files[1])


def _tokenizer(path: Path) -> Any:
    """Works on tokenizers 1.x and on 0.x, which transformers still requires."""
    settings = json.loads(path.read_bytes())
    cut = {"max_length": MOST_TOKENS, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    settings |= {"padding": None, "truncation": cut}
    tokenizer = _import("tokenizers").Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _encode(session: Any, tokenizer: Any, texts: Sequence[str], pooling: Pooling | None) -> Floats:
    """Texts of equal length share a batch, so that no time goes to padding."""
    clean = [text[: 32 * MOST_TOKENS].encode("utf-8", "replace").decode() for text in texts]
    ids = [list(encoding.ids) or [0] for encoding in tokenizer.encode_batch(clean)]
    lengths = np.array([len(each) for each in ids])
    pooled, order = [], np.argsort(lengths, kind="stable")
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) * length // BATCH_TOKENS)):
            pooled.append(_run(session, np.array([ids[row] for row in batch], np.int64), pooling))
    vectors = np.concatenate(pooled, dtype=np.float64)[np.argsort(order)]
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _run(session: Any, ids: Ints, pooling: Pooling | None) -> Any:
    """Return one vector for each row of token `ids`."""
    given, wanted = {"input_ids": ids, "attention_mask": np.ones_like(ids)}, None
    if pooling is not None:
        given["position_ids"] = np.tile(np.arange(ids.shape[1], dtype=np.int64), (len(ids), 1))
        wanted = [each.name for each in session.get_outputs() if each.name == "sentence_embedding"]
    feed = {each.name: given.get(each.name, np.zeros_like(ids)) for each in session.get_inputs()}
    states = session.run(wanted or None, feed)[0]
    if states.ndim == 2:
        return states
    if pooling in ("cls", "lasttoken"):
        return states[:, 0 if pooling == "cls" else -1]
    return states.max(axis=1) if pooling == "max" else states.mean(axis=1, dtype=np.float64)


def _import(name: str) -> Any:
    try:
        return __import__(name)
    except ModuleNotFoundError as error:
        raise MissingExtraError.of("embeddings", "A sentence embedding") from error

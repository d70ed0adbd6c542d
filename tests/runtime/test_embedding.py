"""These use a tiny model that is laid out like MiniLM, so that nothing is downloaded."""

import hashlib
import json
import shutil
import sys
from unittest import mock

import msgspec
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

import gatewise as gw
from gatewise.runtime.features.embedding import MINILM, MINILM_REVISION, Embedding

BESIDE = {"save_as_external_data": True, "location": "model.onnx_data"}
CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
WORDS = ["[UNK]", "card", "refund", "proof", *(f"word{n}" for n in range(40))]


def write_model(folder, seed=0, pooling=None, pooled=None, positions=False, **saving):
    """`pooled` names an output that is the tokens' maximum. `positions` adds a vector for each."""
    table = np.random.default_rng(seed).normal(size=(len(WORDS), 24)).astype("f4")
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
        for name in ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    ]
    outputs = [helper.make_tensor_value_info("states", TensorProto.FLOAT, ["batch", "tokens", 24])]
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["words" if positions else "states"])
    ]
    if positions:
        nodes.append(helper.make_node("Gather", ["table", "position_ids"], ["places"]))
        nodes.append(helper.make_node("Add", ["words", "places"], ["states"]))
    if pooled:
        nodes.append(helper.make_node("ReduceMax", ["states"], [pooled], axes=[1], keepdims=0))
        output = helper.make_tensor_value_info(pooled, TensorProto.FLOAT, ["batch", 24])
        outputs = [output] if pooled == "only_output" else [*outputs, output]
    graph = helper.make_graph(
        nodes, "tiny", inputs, outputs, [numpy_helper.from_array(table, "table")]
    )
    folder.mkdir()
    if pooling is not None:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]),
        folder / "model.onnx",
        **saving,
    )
    vocabulary = {
        "type": "WordLevel",
        "vocab": {w: n for n, w in enumerate(WORDS)},
        "unk_token": "[UNK]",
    }
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return table


def labelled(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(WORDS[1:4], n_rows)
    return [
        " ".join([label, label, *rng.choice(WORDS[4:], rng.integers(3, 6))]) for label in labels
    ], labels


def test_a_vector_is_the_mean_of_the_first_tokens_at_length_one(tmp_path):
    table = write_model(tmp_path / "tiny")
    vectors = Embedding.open(tmp_path / "tiny").vectors(
        ["card refund", "proof " * 256 + "card", "proof"]
    )
    expected = np.array([table[1] + table[2], table[3], table[3]])
    np.testing.assert_allclose(
        vectors, expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6
    )


@pytest.mark.parametrize(
    ("layout", "pool"),
    [
        ({"pooling": CLS}, lambda table: table[3]),
        ({"pooling": {"pooling_mode": "lasttoken"}}, lambda table: table[2]),
        ({"pooling": {"pooling_mode_max_tokens": True}}, lambda table: table[2:4].max(axis=0)),
        ({"pooled": "only_output"}, lambda table: table[2:4].max(axis=0)),
        ({"pooled": "sentence_embedding"}, lambda table: table[2:4].max(axis=0)),
        ({"pooled": "pooler_output"}, lambda table: table[2:4].sum(axis=0)),
        ({"positions": True}, lambda table: table[:4].sum(axis=0)),
        (BESIDE, lambda table: table[2:4].sum(axis=0)),
    ],
)
def test_a_model_is_run_as_its_files_say(tmp_path, layout, pool):
    expected = pool(write_model(tmp_path / "tiny", **layout))
    (vector,) = Embedding.open(tmp_path / "tiny").vectors(["proof refund"])
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-6)


def test_a_pooling_that_cannot_be_done_is_refused(tmp_path):
    write_model(tmp_path / "tiny", pooling=CLS | {"pooling_mode_max_tokens": True})
    with pytest.raises(ValueError, match="must name one pooling"):
        Embedding.open(tmp_path / "tiny")


def test_weights_beside_the_graph_are_pinned_too(tmp_path):
    write_model(tmp_path / "tiny", **BESIDE)
    write_model(other := tmp_path / "other", seed=1, **BESIDE)
    with pytest.raises(ValueError, match="not the one that was certified"):
        Embedding.open(tmp_path / "tiny").moved_to(other)
    (other / "model.onnx_data").unlink()
    with pytest.raises(ValueError, match=r"model\.onnx_data; it is missing"):
        Embedding.open(other)


def test_an_embedding_of_the_first_release_gives_the_vectors_that_were_certified(tmp_path):
    table = write_model(folder := tmp_path / "tiny", pooling=CLS, positions=True, **BESIDE)
    files = [(folder / name).read_bytes() for name in ("model.onnx", "tokenizer.json")]
    digest = hashlib.sha256(b"".join(hashlib.sha256(file).digest() for file in files)).hexdigest()
    stored = {"type": "Embedding", "source": "gone", "sha256": digest, "n_terms": 24}
    (vector,) = msgspec.convert(stored, Embedding).moved_to(folder).vectors(["proof refund"])
    expected = table[2] + table[3] + 2 * table[0]
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-6)


def test_the_hub_is_asked_for_one_revision(tmp_path):
    write_model(folder := tmp_path / "tiny")
    with mock.patch("huggingface_hub.hf_hub_download") as download:
        download.side_effect = lambda _, name, revision: folder / name.removeprefix("onnx/")
        assert Embedding.open(MINILM).n_terms == 24
    assert {call.kwargs["revision"] for call in download.call_args_list} == {MINILM_REVISION}


def test_routers_read_text_through_it_and_pin_the_model(tmp_path):
    write_model(folder := tmp_path / "tiny")
    write_model(tmp_path / "other", seed=1)
    (texts, labels), (new, new_labels) = labelled(900), labelled(200, seed=1)
    router = gw.Router(embedding=folder).fit(texts, labels != "proof")
    assert (router.route(new) == (new_labels != "proof")).mean() > 0.9

    model = gw.RoutedClassifier(embedding=folder, alpha=0.05).fit(texts, answers=labels)
    assert (model.surrogate_.predict(new) == new_labels).mean() > 0.95
    gw.save(model, tmp_path / "model.gw")
    moved = shutil.move(folder, tmp_path / "moved")
    np.testing.assert_array_equal(
        gw.load(tmp_path / "model.gw", embedding=moved).route(new), model.route(new)
    )
    with pytest.raises(ValueError, match="not the one that was certified"):
        gw.load(tmp_path / "model.gw", embedding=tmp_path / "other")


def test_a_missing_extra_names_the_command(tmp_path, monkeypatch):
    write_model(tmp_path / "tiny")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[embeddings\]"'):
        Embedding.open(tmp_path / "tiny")

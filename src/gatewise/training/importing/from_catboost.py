"""Reading CatBoost's models, from their JSON format."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from gatewise.runtime.programs.links import Link
from gatewise.stats.arrays import Array
from gatewise.training.importing.drafts import Draft, Rule
from gatewise.training.importing.features import Feature, UnnamedCategories
from gatewise.training.importing.nodes import Nodes, join, widen_float32

Json = dict[str, Any]

CLASS_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass")
_CUSTOM_LOSSES = ("PythonUserDefinedPerObject",)
_LIKELY_CODES = range(-1, 1024)  # what a column of numbers may hold if it is read as categories


def gives_margins(model: Any) -> bool:
    """The base class predicts raw values, whatever its loss."""
    return type(model).__name__ == "CatBoost" and loss_of(model) in CLASS_LOSSES + _CUSTOM_LOSSES


def categories(model: Any, labelled: list[int]) -> dict[int, list[Any]]:
    """It keeps only their hashes."""
    return {}


def read(model: Any, features: list[Feature]) -> tuple[Draft, list[Feature]]:
    for kind in ("text", "embedding"):
        if getattr(model, f"get_{kind}_feature_indices")():
            raise NotImplementedError(f"{kind}_features")
    candidates = {j: _candidates(features[j]) for j in model.get_cat_feature_indices()}
    content = _export(model, len(features), candidates)
    info, (scale, bias) = content["features_info"], content["scale_and_bias"]
    if info.get("ctrs"):
        raise NotImplementedError("CTRs, which encode categories beyond one_hot_max_size")
    base = np.array(bias, np.float64)
    link = _link(model, len(base))

    tests = _Tests(info)
    if "oblivious_trees" in content:
        trees = [_oblivious(tree, tests, len(base)) for tree in content["oblivious_trees"]]
    else:
        trees = [_nested(tree, tests, len(base)) for tree in content["trees"]]
    trees = [tree._replace(values=scale * tree.values) for tree in trees]
    outputs = np.zeros(len(trees), np.int32)
    n_features = len(info.get("float_features", ())) + len(candidates)
    draft = Draft(join(trees, n_features, outputs=outputs, base=base, link=link))

    on_codes = np.isin(draft.trees.feature, list(candidates))
    draft.move_edges(widen_float32, np.flatnonzero(~on_codes))
    draft.restate(np.flatnonzero(on_codes), lambda r: Rule.of_codes([int(r.edges[0])], True, False))
    coded = list(features)
    for entry in info.get("categorical_features", ()):
        position = entry["flat_feature_index"]
        categories = _unhash(entry, info, candidates[position], features[position])
        coded[position] = features[position].as_codes(categories)
    return draft, coded


class _Tests:
    """Reads a split as (feature, threshold, missing_left). A split on a category has that
    category's position, among those that the model tests, for its threshold."""

    def __init__(self, info: Json) -> None:
        self._numbers = info.get("float_features", [])
        self._categories = info.get("categorical_features", [])

    def __call__(self, split: Json) -> tuple[int, float, bool]:
        if split["split_type"] == "FloatFeature":
            entry = self._numbers[split["float_feature_index"]]
            missing_left = entry["nan_value_treatment"] != "AsTrue"
            return entry["flat_feature_index"], float(np.float32(split["border"])), missing_left
        entry = self._categories[split["cat_feature_index"]]
        return entry["flat_feature_index"], entry["values"].index(split["value"]), True


def _oblivious(tree: Json, tests: _Tests, width: int) -> Nodes:
    """Each level has one test. The last one decides the highest bit of the leaf's number."""
    levels = [tests(split) for split in reversed(tree["splits"] or [])] + [(0, 0.0, True)]
    feature, threshold, missing_left = np.repeat(levels, 2 ** np.arange(len(levels)), axis=0).T
    n_splits, left = len(feature) // 2, 2 * np.arange(len(feature)) + 1
    left[n_splits:] = -1
    values = np.r_[np.zeros((n_splits, width)), np.reshape(tree["leaf_values"], (-1, width))]
    return Nodes(left, left + 1, feature, threshold, missing_left, values)


def _nested(root: Json, tests: _Tests, width: int) -> Nodes:
    nodes, rows = [root], []
    for node in nodes:
        if "split" in node:
            rows.append((len(nodes), *tests(node["split"])))
            nodes += [node["left"], node["right"]]
        else:
            rows.append((-1, 0, 0.0, True))
    left, feature, threshold, missing_left = map(np.array, zip(*rows, strict=True))
    values = np.array([np.resize(node.get("value", 0.0), width) for node in nodes])
    return Nodes(left, left + 1, feature, threshold, missing_left, values)


def loss_of(model: Any) -> str:
    return str(model.get_all_params().get("loss_function", "")).partition(":")[0]


def _link(model: Any, n_outputs: int) -> Link:
    loss, kind = loss_of(model), type(model).__name__
    if n_outputs > 1 and loss not in ("MultiClass", *_CUSTOM_LOSSES):
        raise NotImplementedError(f"loss_function={loss!r}")
    if kind == "CatBoostClassifier":
        if n_outputs == 1 and model.get_probability_threshold() != 0.5:
            raise NotImplementedError("a probability threshold other than 0.5")
        return "sigmoid" if n_outputs == 1 else "softmax"
    return "exp" if kind == "CatBoostRegressor" and loss in ("Poisson", "Tweedie") else "identity"


def _candidates(feature: Feature) -> dict[str, Any]:
    """Return the categories that the feature may hold, by the text that CatBoost hashes."""
    if feature.points is None:
        return {str(code): code for code in _LIKELY_CODES}
    values: Array = feature.function(np.r_[feature.points, np.nan])
    return {str(value): value for value in values.tolist() if isinstance(value, str | int)}


def _export(model: Any, n_features: int, candidates: dict[int, dict[str, Any]]) -> Json:
    """The model keeps only hashes of categories, and writes out those of the rows it is shown."""
    pool = None
    if candidates:
        rows = np.zeros((max(map(len, candidates.values())) + 1, n_features), object)
        for position, texts in candidates.items():
            rows[: len(texts), position] = list(texts)
        pool = import_module("catboost").Pool(rows, cat_features=list(candidates))
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json", pool=pool)
        return dict(msgspec.json.decode(path.read_bytes()))


def _unhash(entry: Json, info: Json, candidates: dict[str, Any], feature: Feature) -> list[Any]:
    """Return the categories that the model tests a feature for."""
    hashes = [item for item in info["cat_features_hash"] if item["value"] in candidates]
    by_hash = {item["hash"] % 2**32: candidates[item["value"]] for item in hashes}
    try:
        return [by_hash[value % 2**32] for value in entry.get("values", ())]
    except KeyError:
        name = feature.column.name
        raise UnnamedCategories(
            f"cat_features: categories of {name!r} that it keeps only as hashes"
        ) from None

"""Reading XGBoost's models, from their JSON format."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from scipy.special import logit

from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.links import Link
from gatewise.stats.arrays import Floats
from gatewise.training.importing.drafts import Draft, Rule
from gatewise.training.importing.features import Feature, UnnamedCategories
from gatewise.training.importing.nodes import Nodes, join, split_numbers, widen_float32

Json = dict[str, Any]

_MARGINS = "binary:logitraw"
_UNNAMED = "categories whose names XGBoost has not kept, or not whole"
_LINKS: dict[str, Link] = {
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror"], "identity"),
    **dict.fromkeys(["reg:pseudohubererror", "reg:quantileerror", _MARGINS], "identity"),
    **dict.fromkeys(["rank:ndcg", "rank:map", "rank:pairwise"], "identity"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "exp"),
    **dict.fromkeys(["survival:cox", "survival:aft"], "exp"),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "sigmoid"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
}


def gives_margins(model: Any) -> bool:
    return bool(_settings(model)["objective"]["name"] == _MARGINS)


def answers_in_numbered_classes(model: Any) -> bool:
    bare = not hasattr(model, "get_booster")
    return bare and _settings(model)["objective"]["name"] == "multi:softmax"


def is_linear(model: Any) -> bool:
    return bool(_settings(model)["gradient_booster"]["name"] == "gblinear")


def categories(model: Any, labelled: list[int]) -> dict[int, list[Any]]:
    """Return the categories of the frame that it was trained on, by feature."""
    booster = _booster(model)
    marked = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if not marked or not booster.feature_names or is_linear(model):
        return {}
    tables = _tables(_load(model)[0])
    found = {j: _levels(tables[j]) for j in marked if j in tables and _is_whole(tables[j])}
    if not labelled and len(found) < len(marked):
        raise UnnamedCategories(_UNNAMED)
    return found


def read(model: Any, features: list[Feature]) -> tuple[Draft, list[Feature]]:
    learner, base, link = _load(model)
    booster, content = learner["gradient_booster"], _content(learner)
    n_trees = len(content["trees"])
    if hasattr(model, "get_booster") and "best_iteration" in learner["attributes"]:
        n_trees = content["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]
    stored = content["trees"][:n_trees]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in stored):
        raise NotImplementedError("multi_strategy='multi_output_tree'")
    weights = booster.get("weight_drop") or content.get("weight_drop") or [1.0] * n_trees
    trees = [_nodes(tree, weight) for tree, weight in zip(stored, weights, strict=False)]
    outputs = np.array(content["tree_info"][:n_trees], np.int32)
    n_features = int(learner["learner_model_param"]["num_feature"])
    draft = Draft(join(trees, n_features, outputs=outputs, base=base, link=link))
    draft.move_edges(lambda edges: np.nextafter(edges, -np.inf))  # left is strictly below
    for tree, numbers in zip(stored, split_numbers(trees), strict=True):
        sets = tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]
        for node, start, size in zip(*sets, strict=True):
            if tree["left_children"][node] >= 0:
                codes = tree["categories"][start : start + size]
                rule = Rule.of_codes(codes, True, not tree["default_left"][node])
                draft.rules[int(numbers[node])] = rule
    draft.move_edges(widen_float32)
    if any(feature.sparse for feature in features):  # the zeros that it leaves out are missing
        draft.restate(
            np.arange(len(draft.trees.feature)),
            lambda rule: rule.with_band_as_missing(np.nextafter(0, -1), 0.0),
        )
    return draft, _with_codes(features, learner)


def read_linear(model: Any) -> Linear:
    """A missing value adds nothing. The last row of weights is the bias, and XGBoost adds the first
    class's base score to every class."""
    learner, base, link = _load(model)
    weights = _floats(learner["gradient_booster"]["model"]["weights"]).reshape(-1, len(base))
    nothing = np.zeros(len(weights) - 1)
    return Linear(nothing.astype(np.int64), nothing, weights[:-1], base[0] + weights[-1], link)


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _settings(model: Any) -> Json:
    return dict(json.loads(_booster(model).save_config())["learner"])


def _load(model: Any) -> tuple[Json, Floats, Link]:
    """Return the model's content, the raw outputs' starting values, and the link."""
    if not np.isnan(getattr(model, "missing", np.nan)):
        raise NotImplementedError(f"missing={model.missing!r}")
    text = _booster(model).save_raw("json")
    try:
        learner = msgspec.json.decode(text)["learner"]
    except msgspec.DecodeError:  # NaN and Infinity are not JSON, and need the slower parser
        learner = json.loads(text)["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in _LINKS:
        raise NotImplementedError(f"objective={objective!r}")
    if int(shape["num_target"]) > 1:
        raise NotImplementedError("several targets")
    link, base = _LINKS[objective], _floats(shape["base_score"].strip("[]").split(","))
    base = logit(base) if link == "sigmoid" else np.log(base) if link == "exp" else base
    return learner, np.resize(base, max(int(shape["num_class"]), 1)), link


def _floats(values: Any) -> Floats:
    """The file has only enough digits to tell one float32 from the next."""
    return np.array(values, np.float32).astype(np.float64)


def _nodes(tree: Json, weight: float) -> Nodes:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    numbers = _floats(tree["split_conditions"])  # a split's threshold, or a leaf's value
    tests = np.array(tree["split_indices"]), numbers, np.array(tree["default_left"])
    return Nodes(left, right, *tests, numbers[:, None] * np.float32(weight))


def _content(learner: Json) -> Json:
    booster = learner["gradient_booster"]
    return dict(booster.get("gbtree", booster)["model"])  # dart wraps the plain booster


def _tables(learner: Json) -> dict[int, Json]:
    tables = _content(learner).get("cats", {}).get("enc", [])
    return {position: table for position, table in enumerate(tables) if table["values"]}


def _with_codes(features: list[Feature], learner: Json) -> list[Feature]:
    """A model that kept no table of a column's categories reads the frame's own codes."""
    coded, tables = list(features), _tables(learner)
    for position, kind in enumerate(learner["feature_types"][: len(features)]):
        feature = features[position]
        if kind == "c" and position in tables:
            coded[position] = feature.as_codes(_levels(tables[position], feature.column.levels))
        elif kind == "c" and feature.holds_labels:
            coded[position] = feature.as_codes(feature.column.levels)
    return coded


def _is_whole(table: Json) -> bool:
    """XGBoost 3.2 cuts names' bytes by their numbers of characters, which suits only ASCII."""
    return "offsets" not in table or all(0 <= byte < 128 for byte in table["values"])


def _levels(table: Json, shown: Sequence[Any] = ()) -> list[Any]:
    """Return a table's categories. If it is not whole, they must be among those `shown` by rows."""
    if "offsets" not in table:
        return list(table["values"])
    text = np.array(table["values"]).astype(np.uint8).tobytes()
    names = [text[a:b].decode(errors="replace") for a, b in pairwise(table["offsets"])]
    if _is_whole(table) or set(names) <= set(shown):
        return names
    names = [str(name) for name in shown]
    offsets = np.cumsum([0, *map(len, names)]).tolist()
    if offsets != table["offsets"] or not "".join(names).encode().startswith(text):
        raise UnnamedCategories(_UNNAMED)
    return names

"""Reading scikit-learn's trees, forests, boosters and linear models."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.links import Link
from gatewise.training.importing.drafts import Draft, Rule
from gatewise.training.importing.features import Feature
from gatewise.training.importing.nodes import (
    Nodes,
    join,
    set_bits,
    split_numbers,
    widen_float32,
)

_HIST_LINKS: dict[str, Link] = {
    "squared_error": "identity",
    "absolute_error": "identity",
    "quantile": "identity",
    "poisson": "exp",
    "gamma": "exp",
}
_LINEAR_CLASSIFIERS = ("LogisticRegression", "LogisticRegressionCV")
_WITH_A_LINK = ("PoissonRegressor", "GammaRegressor", "TweedieRegressor")


def read_forest(model: Any, features: list[Feature]) -> tuple[Draft, list[Feature]]:
    if model.n_outputs_ != 1 and hasattr(model, "classes_"):
        raise NotImplementedError("several targets of classes")
    trees = [_nodes(member.tree_) for member in getattr(model, "estimators_", [model])]
    base, outputs = np.zeros(trees[0].values.shape[1]), np.zeros(len(trees), np.int32)
    forest = join(
        trees, model.n_features_in_, base=base, outputs=outputs, divisor=float(len(trees))
    )
    draft = Draft(forest)
    draft.move_edges(widen_float32)
    return draft, features


def read_gradient_boosting(model: Any, features: list[Feature]) -> tuple[Draft, list[Feature]]:
    constant = type(model.init_) in (str, DummyClassifier, DummyRegressor)
    if not constant or getattr(model.init_, "strategy", None) == "stratified":
        raise NotImplementedError(f"init={model.init!r}")
    n_rounds, n_outputs = model.estimators_.shape
    ensemble = join(
        [_nodes(member.tree_, model.learning_rate) for member in model.estimators_.flat],
        model.n_features_in_,
        outputs=np.tile(np.arange(n_outputs, dtype=np.int32), n_rounds),
        base=model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0],
        divisor=0.5 if model.loss == "exponential" else 1.0,
        link=_link(model, n_outputs),
    )
    draft = Draft(ensemble)
    draft.move_edges(widen_float32)
    return draft, features


def read_hist_gradient_boosting(model: Any, features: list[Feature]) -> tuple[Draft, list[Feature]]:
    if model.loss not in ("log_loss", *_HIST_LINKS):
        raise NotImplementedError(f"loss={model.loss!r}")
    members = [member for one_round in model._predictors for member in one_round]
    trees = [_hist_nodes(member.nodes) for member in members]
    base = model._baseline_prediction.ravel().astype(np.float64)
    outputs = np.arange(len(trees), dtype=np.int32) % len(base)
    link = _HIST_LINKS.get(model.loss) or _link(model, len(base))
    draft = Draft(join(trees, model.n_features_in_, outputs=outputs, base=base, link=link))
    for member, numbers in zip(members, split_numbers(trees), strict=True):
        on_sets = member.nodes["is_categorical"] > member.nodes["is_leaf"]
        for split, node in zip(numbers[on_sets].tolist(), member.nodes[on_sets], strict=True):
            codes = set_bits(member.raw_left_cat_bitsets[node["bitset_idx"]])
            draft.rules[split] = Rule.of_codes(codes, False, not node["missing_go_to_left"])
    known = categories(model, [])  # the model encodes them itself, and moves them to the front
    coded = [features[position].as_codes(levels) for position, levels in known.items()]
    return draft, coded + [f for position, f in enumerate(features) if position not in known]


def categories(model: Any, labelled: list[int]) -> dict[int, list[Any]]:
    """Return the categories that the model encodes itself, by feature."""
    if getattr(model, "is_categorical_", None) is None:
        return {}
    lists = model._preprocessor.named_transformers_["encoder"].categories_
    return dict(zip(np.flatnonzero(model.is_categorical_).tolist(), map(list, lists), strict=True))


def read_linear(model: Any, n_features: int) -> Linear:
    """Read a linear regression or a logistic one, alone or behind a `StandardScaler`."""
    centre, scale = 0.0, 1.0
    if type(model) is Pipeline and len(model) == 2 and type(model[0]) is StandardScaler:
        scaler, model = model
        centre = scaler.mean_ if scaler.with_mean else 0.0
        scale = scaler.scale_ if scaler.with_std else 1.0
    if type(model) is Pipeline and type(model[-1]).__module__.startswith("sklearn.linear_model"):
        raise NotImplementedError("a linear model behind other steps than one StandardScaler")
    name = type(model[-1] if type(model) is Pipeline else model).__name__
    linear = type(model).__module__.startswith("sklearn.linear_model") and hasattr(model, "coef_")
    logistic = name in _LINEAR_CLASSIFIERS or (
        getattr(model, "loss", None) == "log_loss" and len(model.classes_) == 2
    )
    if not linear or name in _WITH_A_LINK or (hasattr(model, "classes_") and not logistic):
        raise NotImplementedError(f"a {name}")
    weights = np.atleast_2d(model.coef_).astype(np.float64) / scale
    base = model.intercept_ - (weights * centre).sum(axis=1)
    nothing = np.zeros(n_features)
    link = _link(model, len(base))
    return Linear(nothing.astype(np.int64), nothing, weights.T.copy(), base, link)


def _link(model: Any, n_outputs: int) -> Link:
    if not hasattr(model, "classes_"):
        return "identity"
    return "sigmoid" if n_outputs == 1 else "softmax"


def _nodes(tree: Any, scale: float = 1.0) -> Nodes:
    tests = tree.feature, tree.threshold, tree.missing_go_to_left
    values = tree.value.reshape(tree.node_count, -1)  # one for each class, or for each target
    return Nodes(tree.children_left, tree.children_right, *tests, scale * values)


def _hist_nodes(nodes: Any) -> Nodes:
    left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
    tests = nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"]
    return Nodes(left, nodes["right"], *tests, nodes["value"][:, None])

"""Reading LightGBM's models, from their text format."""

import re
from itertools import takewhile
from typing import Any

import numpy as np

from gatewise.runtime.programs.links import Link
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array, Floats
from gatewise.training.importing.drafts import Draft, Rule
from gatewise.training.importing.features import Feature, UnnamedCategories
from gatewise.training.importing.nodes import set_bits

Section = dict[str, str]

_ZERO = float(np.float32(1e-35))  # LightGBM reads any value of at most this size as 0
_BELOW_ZERO = float(np.nextafter(-_ZERO, -np.inf))
# A split's `decision_type` has two flags, and then two bits that say what counts as missing.
_ON_CATEGORIES, _DEFAULT_LEFT = 1, 2
_NOTHING_MISSING, _ZERO_MISSING = 0, 1

_MARGINS = "custom"
_LINKS: dict[str, Link] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile"], "identity"),
    **dict.fromkeys(["mape", "lambdarank", "rank_xendcg", _MARGINS], "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(["binary", "cross_entropy"], "sigmoid"),
    "multiclass": "softmax",
}


def gives_margins(model: Any) -> bool:
    header, _ = _parse(_booster(model).model_to_string(num_iteration=1))
    return header.get("objective", _MARGINS) == _MARGINS


def categories(model: Any, labelled: list[int]) -> dict[int, list[Any]]:
    """Return the categories of the frame that it was trained on, by feature.

    It keeps them without their columns. Those are the features that example rows have `labelled`,
    or else its categorical ones, unless some other feature might hold the codes.
    """
    booster = _booster(model)
    lists = booster.pandas_categorical or []
    if len(labelled) == len(lists) or not lists:
        return dict(zip(labelled, lists, strict=False))
    text = booster.model_to_string(num_iteration=1)
    seen = _parse(text)[0]["feature_infos"].split()  # a range such as [0:4], codes, or "none"
    setting = text.rpartition("[categorical_feature: ")[2].partition("]")[0]
    positions = sorted(map(int, re.findall(r"\d+", setting)))

    def is_certain(position: int, levels: list[Any]) -> bool:
        codes_fit = max(map(int, re.findall(r"-?\d+", seen[position])), default=0) < len(levels)
        # Text in a column of numbers is refused later, but numbers would pass in silence.
        has_rival = f"[0:{len(levels) - 1}]" in seen and not isinstance(levels[0], str)
        return codes_fit and not has_rival

    if len(positions) == len(lists) and all(map(is_certain, positions, lists)):
        return dict(zip(positions, lists, strict=True))
    raise UnnamedCategories("categories whose columns LightGBM does not name")


def read(model: Any, features: list[Feature]) -> tuple[Draft, list[Feature]]:
    booster = _booster(model)
    header, sections = _parse(booster.model_to_string())  # it ends at the best iteration
    if getattr(model, "pred_early_stop", False):
        raise NotImplementedError("pred_early_stop")
    if any(section.get("is_linear") == "1" for section in sections):
        raise NotImplementedError("linear_tree")
    draft = Draft(_join(header, sections))
    decisions = _gather(sections, "decision_type", np.int64)
    on_sets, missing = decisions & _ON_CATEGORIES > 0, decisions >> 2 & 3
    draft.move_edges(_around_zero)
    draft.fill_missing(np.flatnonzero(missing == _NOTHING_MISSING), 0.0)
    draft.restate(
        np.flatnonzero((missing == _ZERO_MISSING) & ~on_sets),
        lambda rule: rule.with_band_as_missing(_BELOW_ZERO, _ZERO),
    )
    rules = [rule for section in sections for rule in _category_rules(section)]
    draft.rules.update(zip(np.flatnonzero(on_sets).tolist(), rules, strict=True))
    return draft, _with_codes(features, booster.pandas_categorical or [])


def _booster(model: Any) -> Any:
    return getattr(model, "booster_", model)


def _parse(text: str) -> tuple[Section, list[Section]]:
    """Return the header and each tree."""
    header, *trees = (
        dict(line.partition("=")[::2] for line in takewhile(bool, part.splitlines()))
        for part in text.partition("\nend of trees")[0].split("\nTree=")
    )
    return header, trees


def _gather(sections: list[Section], key: str, dtype: Any) -> Array:
    return np.array(" ".join(section.get(key, "") for section in sections).split(), dtype)


def _join(header: Section, sections: list[Section]) -> Trees:
    objective, *options = header.get("objective", _MARGINS).split()
    if objective not in _LINKS:
        raise NotImplementedError(f"objective={objective!r}")
    if "sqrt" in options:
        raise NotImplementedError("reg_sqrt")
    slope = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
    n_outputs, n_leaves = (
        int(header["num_tree_per_iteration"]),
        _gather(sections, "num_leaves", int),
    )
    first_leaf = n_leaves.cumsum() - n_leaves
    first_split = first_leaf - np.arange(len(sections))
    children = np.column_stack(
        [_gather(sections, f"{side}_child", int) for side in ("left", "right")]
    )
    tree = np.repeat(np.arange(len(sections)), n_leaves - 1)[:, None]
    children += np.where(children < 0, -first_leaf[tree], first_split[tree])
    return Trees(
        n_features=int(header["max_feature_idx"]) + 1,
        feature=_gather(sections, "split_feature", np.int32),
        threshold=_gather(sections, "threshold", np.float64),
        missing_left=_gather(sections, "decision_type", int) & _DEFAULT_LEFT > 0,
        children=children.astype(np.int32),
        roots=np.where(n_leaves > 1, first_split, ~first_leaf).astype(np.int32),
        outputs=np.arange(len(sections), dtype=np.int32) % n_outputs,
        leaves=_gather(sections, "leaf_value", np.float64)[:, None],
        base=np.zeros(n_outputs),
        divisor=(len(sections) // n_outputs if "average_output" in header else 1) / slope,
        link=_LINKS[objective],
    )


def _around_zero(edges: Floats) -> Floats:
    """Move edges out of the values that are read as 0."""
    return np.where(np.abs(edges) > _ZERO, edges, np.where(edges < 0, _BELOW_ZERO, _ZERO))


def _category_rules(section: Section) -> list[Rule]:
    """Return the rules of a tree's splits on categories, whose thresholds number their sets."""
    if "cat_threshold" not in section:
        return []
    bounds, words = (_gather([section], key, int) for key in ("cat_boundaries", "cat_threshold"))
    on_sets = _gather([section], "decision_type", int) & _ON_CATEGORIES > 0
    rules = []
    for number in _gather([section], "threshold", float)[on_sets].astype(int):
        codes = set_bits(words[bounds[number] : bounds[number + 1]])
        rule = Rule.of_codes(codes, listed_right=False, missing_right=True)
        if 0 in codes:  # values are cut towards zero, so those above −1 are code 0 as well
            rule = rule._replace(edges=(-1.0, *rule.edges[1:]))
        rules.append(rule)
    return rules


def _with_codes(features: list[Feature], categories: list[list[Any]]) -> list[Feature]:
    """LightGBM keeps the categories of a frame's categorical columns, in their order."""
    if sum(feature.holds_labels for feature in features) != len(categories):
        raise NotImplementedError("other columns of categories than those in pandas_categorical")
    known = iter(categories)
    return [f.as_codes(next(known)) if f.holds_labels else f for f in features]

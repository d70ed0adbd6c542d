"""The built-in surrogates: distilled from the reference's answers, or the paper's plain tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gatewise.core.labels import LabelIndex
from gatewise.core.task import Task
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.features.text import TextFeatures
from gatewise.runtime.predictors import Compiled
from gatewise.runtime.programs.composite import Program
from gatewise.stats.arrays import Array, Floats
from gatewise.training.fitting import ensembles
from gatewise.training.fitting.kernel import fit_kernel
from gatewise.training.fitting.linear import (
    constant,
    fit_linear,
    observed,
)
from gatewise.training.fitting.text import Corpus, fit_text_linear
from gatewise.training.importing.programs import import_trees
from gatewise.training.samples import Sample

KINDS = ("auto", "early_exit", "boosted", "tree", "linear", "kernel", "cart")

MOST_STEPS = 880
TREE_LEAVES = 256
CART_DEPTHS = (2, 3, 4, 5, 7, 9, 11, 13, 15)


@dataclass(frozen=True)
class Examples:
    """Rows and the `answers` to learn on them.

    If there is the reference's `proba`, it is over its `classes`. `noisy` answers are real labels.
    Boosting heeds the `weights`.
    """

    rows: Rows
    answers: Array
    proba: Floats | None = None
    classes: Array | None = None
    noisy: bool = False
    weights: Floats | None = None


def distil(
    kind: str,
    examples: Examples,
    task: Task,
    seed: int,
    most_steps: int,
    corpus: Corpus | None,
) -> Iterator[Compiled]:
    """Yield a surrogate of this `kind`. A boosted one comes at growing sizes, up to `most_steps`.

    Given a `corpus`, a linear or kernel one reads the text too.
    """
    rows, target, classify, classes = examples.rows, examples.answers, task.classifies, None
    proba = examples.proba if kind in ("boosted", "tree") else None
    if proba is not None and examples.classes is not None:
        classes, target = examples.classes, LabelIndex(examples.classes).positions(target)
    elif classify:
        classes, target = np.unique(target, return_inverse=True)

    def wrap(program: Program, **more: Any) -> Compiled:
        text = more.get("text")
        size = program.describe() if text is None else f"on text of {text.encoder.n_terms:,} terms"
        return _surrogate(rows, f"{kind}, {size}", task, classes_=classes, program=program, **more)

    matrix = observed(rows.matrix)
    # Boosted trees and text models overshoot, and would give a negative count, say. Any other model
    # that leaves the range is extrapolating, so its row is escalated instead.
    n_classes, bounds = (None, answer_range(target)) if classes is None else (len(classes), None)
    if n_classes == 1:
        yield wrap(constant(1.0, matrix.shape[1]))
    elif kind == "linear" and corpus is not None:
        text, program = fit_text_linear(rows, corpus, target, classify)
        yield wrap(program, text=text, bounds=bounds)
    elif kind == "kernel":
        if corpus is not None:
            matrix = np.hstack([matrix, corpus.counts, corpus.vectors])
        kernel = fit_kernel(matrix, target, classify, np.random.default_rng(seed))
        yield wrap(kernel, text=None if corpus is None else TextFeatures(corpus.encoder, None))
    elif kind == "linear":
        yield wrap(fit_linear(matrix, rows.schema.n_levels, target, classify))
    elif kind == "tree":
        tree = _fit_tree(*ensembles.with_every_class(matrix, target, proba), task, seed)
        if proba is not None:
            ensembles.fill_leaves(tree, matrix, proba)
        yield wrap(import_trees(tree), estimator=tree)
    else:
        sizes = ensembles.grow(
            matrix, target, n_classes, most_steps, seed, proba, examples.weights, examples.noisy
        )
        yield from (wrap(trees, bounds=bounds) for trees in sizes)


def answer_range(answers: Array) -> Floats:
    """Return (2, targets): the lowest and the highest of a regressor's answers."""
    return np.array([answers.min(axis=0), answers.max(axis=0)], np.float64).reshape(2, -1)


def fit_cart(sample: Sample, y: Array, task: Task, rng: np.random.Generator) -> Compiled:
    """Fit the routing paper's surrogate: one tree on the labels, its depth chosen on other rows."""
    classes, target = np.unique(y, return_inverse=True) if task.classifies else (None, y)
    tree_type = DecisionTreeClassifier if task.classifies else DecisionTreeRegressor
    matrix, held = sample.rows.matrix, sample.ranks(rng) % 5 == 1
    seed = int(rng.integers(2**31))

    def validation_loss(depth: int) -> float:
        tree = tree_type(max_depth=depth, random_state=seed).fit(matrix[~held], target[~held])
        answers = tree.predict(matrix[held])
        return float(task.losses(y[held], answers if classes is None else classes[answers]).mean())

    depth = min(CART_DEPTHS, key=validation_loss) if held.any() else CART_DEPTHS[0]
    tree = tree_type(max_depth=depth, random_state=seed).fit(matrix, target)
    description = f"cart, depth {tree.get_depth()}"
    return _surrogate(
        sample.rows, description, task, classes_=classes, estimator=tree, program=import_trees(tree)
    )


def _surrogate(rows: Rows, description: str, task: Task, **model: Any) -> Compiled:
    return Compiled(
        role="surrogate",
        schema=rows.schema,
        description=description,
        takes_matrix=True,
        n_targets=task.n_targets,
        **model,
    )


def _fit_tree(matrix: Floats, target: Array, task: Task, seed: int) -> Any:
    tree_type = DecisionTreeClassifier if task.classifies else DecisionTreeRegressor
    tree = tree_type(max_leaf_nodes=TREE_LEAVES, min_samples_leaf=3, random_state=seed)
    tree.fit(matrix, target)
    if task.classifies or not task.follows_disagreement:
        return tree
    # Rows that stay far outside the tolerance will escalate anyway, so spend the leaves elsewhere.
    leaf_variance = tree.tree_.impurity[tree.apply(matrix)]
    return tree.fit(matrix, target, sample_weight=1 / (1 + 4 * leaf_variance / task.tolerance**2))

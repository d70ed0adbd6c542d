"""The routing paper's experiment on one LCBench set: training the models, and judging each rule."""

import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import gatewise as gw
from benchmarks.routing_lcbench import remembering
from gatewise.core.recalibration import are_probabilities, reliability
from gatewise.evaluate import baselines
from gatewise.training.surrogates import CART_DEPTHS

TOLERANCES = (-1.5, -1.0, 0.0, 0.5, 1.0, 2.0)
PRACTICAL = TOLERANCES[3:]
ALPHAS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8)
DELTA = 0.1
RECALIBRATIONS = ("beta", "temperature", "isotonic")
REFERENCES = {
    "forest": RandomForestRegressor(1500, random_state=0, n_jobs=-1),
    "xgboost": XGBRegressor(n_estimators=300, learning_rate=0.05, random_state=0),
    "mlp": TransformedTargetRegressor(
        make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=(64, 64), random_state=0)),
        transformer=StandardScaler(),
    ),
}


def split(n_rows: int, seed: int) -> list[np.ndarray]:
    """Return the rows that train, validate, calibrate and test: 55, 15, 15 and 15 in a hundred."""
    cuts = [n_rows * share // 100 for share in (55, 70, 85)]
    return np.split(np.random.default_rng(seed).permutation(n_rows), cuts)


def train_models(X: np.ndarray, y: np.ndarray, reference_name: str, seed: int) -> list[dict]:
    """Return every row's score and degradation, for each tolerance and each recipe."""
    train, validation, cal, _ = split(len(y), seed)
    tree = min(
        (
            DecisionTreeRegressor(max_depth=depth, random_state=0).fit(X[train], y[train])
            for depth in CART_DEPTHS
        ),
        key=lambda tree: np.abs(tree.predict(X[validation]) - y[validation]).mean(),
    )
    recipes = {"paper": {"surrogate": tree, "gate": "platt"}, "distilled": {"surrogate": "boosted"}}
    cases = [("paper", tolerance) for tolerance in TOLERANCES]
    cases += [("distilled", tolerance) for tolerance in PRACTICAL if reference_name == "forest"]

    def fitted(reference, recipe: str, tolerance: float) -> gw.RoutedRegressor:
        model = gw.RoutedRegressor(reference, tolerance=tolerance, **recipes[recipe])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(X[train], y[train], X_cal=X[cal], y_cal=y[cal])

    reference = fitted(REFERENCES[reference_name], *cases[0]).reference_  # trained only once
    with remembering(reference):
        models = {case: fitted(reference, *case) for case in cases}
        return [
            {
                "recipe": recipe,
                "tolerance": tolerance,
                "scores": model.score_samples(X).tolist(),
                "degradation": model.degradation(X, y).tolist(),
            }
            for (recipe, tolerance), model in models.items()
        ]


def judge(X: np.ndarray, run: dict, seed: int) -> Iterator[dict]:
    """Yield what each way of routing does on the test rows, at each risk level."""
    train, validation, cal, test = split(len(X), seed)
    scores, degradation = np.array(run["scores"]), np.array(run["degradation"])
    safe = degradation <= run["tolerance"]
    ridge = baselines.RidgeConformal.fit(X, degradation, train, cal, [0] * X.shape[1])
    versions = {"none": scores} | {
        method: gw.recalibrate(scores[validation], safe[validation], method)(scores)
        for method in RECALIBRATIONS
    }
    for (recalibration, gate), alpha in product(versions.items(), ALPHAS):
        certificate = gw.certify(gate[cal], safe[cal], alpha=alpha, delta=DELTA)
        routes = {
            "pointwise": baselines.pointwise(gate[cal], safe[cal], gate[test], alpha, DELTA),
            "certified": certificate.route(gate[test]),
        }
        if recalibration == "none" and run["recipe"] == "paper":
            routes["ridge"] = ridge.route(X[test], run["tolerance"], alpha)
            routes["naive"] = baselines.naive(gate[test])
        found = gw.feasibility(gate[test], safe[test], alpha)
        ece = reliability(gate[test], safe[test]).ece if are_probabilities(gate) else None
        for rule, routed in routes.items():
            yield {
                "recipe": run["recipe"],
                "tolerance": run["tolerance"],
                "recalibration": recalibration,
                "alpha": alpha,
                "rule": rule,
                "safe_share": found.safe_share,
                "safe_in_training": float(safe[train].mean()),
                "auc": None if np.isnan(found.auc) else found.auc,
                "ece": ece,
                "hindsight": found.feasible_share,
                "routed": float(routed.mean()),
                "violation": float((~safe[test])[routed].mean()) if routed.any() else None,
            }

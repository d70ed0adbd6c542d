"""Making a surrogate's probabilities as sure as its rows' gate scores warrant."""

from dataclasses import dataclass

import numpy as np

from gatewise.runtime.predictors import tempered
from gatewise.stats.arrays import Floats


@dataclass(frozen=True, eq=False)
class Tempering:
    """A temperature for each gate score. It never changes the order of a row's classes.

    `sharpness`, the inverse of the temperature, is interpolated between the scores in `knots`.
    `floor` is first added to each probability, so that a class at 0 can gain some.
    """

    knots: Floats
    sharpness: Floats
    floor: float

    def __post_init__(self) -> None:
        knots, sharpness = self.knots, self.sharpness
        if knots.ndim != 1 or not knots.size or knots.shape != sharpness.shape:
            raise ValueError("The tempering needs one sharpness for each of its scores.")
        is_ordered = np.isfinite(knots).all() and (np.diff(knots) > 0).all()
        factors = np.append(sharpness, self.floor)
        if not (is_ordered and np.isfinite(factors).all() and (factors > 0).all()):
            raise ValueError("The tempering needs rising scores, and a sharpness and floor over 0.")

    def __call__(self, proba: Floats, scores: Floats) -> Floats:
        sharpness = np.interp(np.nan_to_num(scores), self.knots, self.sharpness)
        # A row of zeros stands for a label that training never showed, and stays one.
        return tempered(proba, 1 / sharpness[:, None], self.floor) * proba.any(
            axis=1, keepdims=True
        )

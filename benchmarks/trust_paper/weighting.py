"""Importance-weighted sets, with the paper's stabilisers (appendix D)."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

import gatewise as gw
from benchmarks.trust_paper.study import Study
from gatewise.stats.arrays import Bools, Floats, Ints

STABILISERS: Mapping[str, dict[str, Any]] = {
    "no stabiliser": {},
    "clip at 5": {"weight_clip": 5},
    "clip at 20": {"weight_clip": 20},
    "mix 0.25": {"weight_mix": 0.25},
    "mix 0.5": {"weight_mix": 0.5},
    "offset": {"weight_offset": True},
    "clip at 10, mix 0.5, offset": {"weight_clip": 10, "weight_mix": 0.5, "weight_offset": True},
}


def shift_of_outputs(held: Floats, new: Floats) -> gw.ShiftWeights:
    """Tell new rows from calibration rows by their log-probabilities, ranked and unranked."""
    logs = (np.log(proba.clip(1e-12)) for proba in (held, new))
    return gw.ShiftWeights().fit(*(np.hstack([each, np.sort(each, 1)]) for each in logs))


def pooled_features(study: Study, name: str) -> Floats:
    """Return the mean of each feature map, for a domain classifier that sees the images."""
    return torch.cat([part.float().mean(1) for part in study.features(name).split(1000)]).numpy()


def weighted_sets(
    shift: gw.ShiftWeights, held: Floats, y: Ints, new: Floats, **stabilisers: Any
) -> Bools:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*rows after weighting")  # the tables show the effect
        sets = gw.ConformalSets(**stabilisers).fit(held, y, weights=shift.calibration_weights_)
    return sets.predict(new, weights=shift.new_weights_)

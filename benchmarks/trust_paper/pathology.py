"""Table 3 and appendix E.3, on Camelyon17 if you have it and otherwise on PatchCamelyon."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import gatewise as gw
from benchmarks.trust_paper import splits
from benchmarks.trust_paper import study as studies
from benchmarks.trust_paper.study import HEADS, MAIN_HEADS, Study
from benchmarks.trust_paper.tables import Figures, accuracy, of_sets, show, show_settings
from benchmarks.trust_paper.training import Head, Protocol
from benchmarks.trust_paper.weighting import (
    STABILISERS,
    pooled_features,
    shift_of_outputs,
    weighted_sets,
)


def on_test_slides(study: Study, head: Head, seed: int) -> Figures:
    """The test rows arrive in random order."""
    order = np.random.default_rng(seed).permutation(len(study.splits["test"]))
    held, raw = study.proba(head, seed, "calibration", "test")
    held_y, raw, y = (
        study.splits["calibration"]["label"],
        raw[order],
        study.splits["test"]["label"][order],
    )
    scaler = study.temperature(head, seed)
    held, scaled = scaler.predict(held), scaler.predict(raw)
    online = scaler.replay(raw, y)
    return {
        "AUROC": float(roc_auc_score(y, raw[:, 1])),
        "Accuracy": accuracy(raw, y),
        "ECE, raw": gw.metrics.ece(raw, y),
        "ECE, fixed": gw.metrics.ece(scaled, y),
        "ECE": gw.metrics.ece(online, y),
        **of_sets(gw.ConformalSets().fit(held, held_y).predict(scaled), y, ", fixed"),
        **of_sets(
            weighted_sets(shift_of_outputs(held, scaled), held, held_y, scaled), y, ", weighted"
        ),
        **of_sets(gw.OnlineSets().fit(held, held_y).replay(online, y), y, ", online"),
    }


def by_group(study: Study, head: Head, seed: int) -> dict[str, Figures]:
    """Groups arrive one after another. The worst cell is the least covered class of any group."""
    scaler, names = study.temperature(head, seed), ("others", "test")
    held, *parts = map(scaler.predict, study.proba(head, seed, "calibration", *names))
    y, group = (
        np.concatenate([study.splits[name][key] for name in names]) for key in ("label", "group")
    )
    order = np.lexsort((np.random.default_rng(seed).random(len(y)), group.astype(str)))
    proba, y, group = np.concatenate(parts)[order], y[order], group[order]
    held_y, cell = study.splits["calibration"]["label"], group + y.astype(str).astype(object)
    found = {}
    for method, sets in {
        "fixed": gw.ConformalSets().fit(held, held_y).predict(proba),
        "fixed, per class": gw.ConformalSets(per_class=True).fit(held, held_y).predict(proba),
        "online": gw.OnlineSets().fit(held, held_y).replay(proba, y),
        "online, per class": gw.OnlineSets(per_class=True).fit(held, held_y).replay(proba, y),
    }.items():
        shares = gw.metrics.coverage_by_group(sets, y, group)
        found[method] = shares | {
            "Worst group": min(shares.values()),
            "Worst cell": min(gw.metrics.coverage_by_group(sets, y, cell).values()),
            "Size": gw.metrics.set_size(sets),
        }
    found["ECE"] = {name: gw.metrics.ece(proba[group == name], y[group == name]) for name in shares}
    return found


def stabilisers(study: Study, head: Head, seed: int) -> dict[str, Figures]:
    names = ("calibration", "test")
    held, proba = map(study.temperature(head, seed).predict, study.proba(head, seed, *names))
    held_y, y = (study.splits[name]["label"] for name in names)
    shifts = {
        ", outputs": shift_of_outputs(held, proba),
        ", features": _shift_of_features(study, seed),
    }
    found: dict[str, Figures] = {name: {} for name in STABILISERS}
    for source, shift in shifts.items():
        for name, options in STABILISERS.items():
            found[name] |= of_sets(weighted_sets(shift, held, held_y, proba, **options), y, source)
    return found


@cache
def _shift_of_features(study: Study, seed: int) -> gw.ShiftWeights:
    features = (pooled_features(study, name) for name in ("calibration", "test"))
    return gw.ShiftWeights(random_state=seed).fit(*features)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = studies.options(__doc__, "microsoft/resnet-50")
    add = parser.add_argument
    add("--camelyon17", type=Path, metavar="FOLDER", help="the WILDS download, if you have it")
    add("--rows", type=studies.positive, default=9000, help="Camelyon17 patches from each split")
    parser.set_defaults(pixels=224, epochs=3)
    args = parser.parse_args(arguments)
    if args.camelyon17:
        name, rows = "Camelyon17", splits.camelyon17(args.camelyon17, args.rows)
    elif args.data:
        name, rows = "PatchCamelyon (not Camelyon17)", splits.pcam(args.data)
    else:
        parser.error("--data or --camelyon17 is required.")
    protocol = Protocol(batch_size=64, epochs=args.epochs, dropout=0.3, linear_rate=0.02)
    study = studies.study_of(args, rows, "label", protocol)
    show(f"{name}, test split", study.measure(on_test_slides, HEADS))
    show_settings(f"{name}, coverage by group", study.measure(by_group, MAIN_HEADS))
    show_settings(f"{name}, importance weights", study.measure(stabilisers, MAIN_HEADS))


if __name__ == "__main__":
    main()

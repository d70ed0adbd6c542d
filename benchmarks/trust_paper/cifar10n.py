"""Table 1: train on CIFAR-10N's human labels, and calibrate on clean or on noisy ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import gatewise as gw
from benchmarks.trust_paper import study as studies
from benchmarks.trust_paper.splits import CALIBRATION_ROWS
from benchmarks.trust_paper.study import Study
from benchmarks.trust_paper.tables import Figures, accuracy, log_loss, of_sets, show
from benchmarks.trust_paper.training import Head
from benchmarks.trust_paper.weighting import shift_of_outputs, weighted_sets
from gatewise.stats.arrays import Ints


def clean_calibration(study: Study, head: Head, seed: int) -> Figures:
    """Random test rows calibrate the sets, and the others measure them."""
    (raw,), y = study.proba(head, seed, "test"), study.splits["test"]["label"]
    scaled = study.temperature(head, seed).predict(raw)
    held, new = _halves(len(y), seed)
    shift = shift_of_outputs(scaled[held], scaled[new])
    return {
        "Accuracy": accuracy(raw, y),
        "ECE, raw": gw.metrics.ece(raw, y),
        "Size, raw": gw.metrics.set_size(
            gw.ConformalSets().fit(raw[held], y[held]).predict(raw[new])
        ),
        "ECE": gw.metrics.ece(scaled, y),
        "Log loss": log_loss(scaled, y),
        **of_sets(gw.ConformalSets().fit(scaled[held], y[held]).predict(scaled[new]), y[new]),
        **of_sets(weighted_sets(shift, scaled[held], y[held], scaled[new]), y[new], ", weighted"),
    }


def noisy_calibration(study: Study, head: Head, seed: int) -> Figures:
    """No clean label is used. The guarantee is then about the noisy labels."""
    scaler = study.temperature(head, seed, study.label)
    noisy, test = map(scaler.predict, study.proba(head, seed, "noisy", "test"))
    given, y = study.splits["noisy"][study.label], study.splits["test"]["label"]
    held, new = _halves(len(given), seed)
    sets = gw.ConformalSets().fit(noisy[held], given[held])
    return {
        "Coverage, noisy": gw.metrics.coverage(sets.predict(noisy[new]), given[new]),
        **of_sets(sets.predict(test), y),
        "ECE, noisy": gw.metrics.ece(noisy, given),
        "ECE": gw.metrics.ece(test, y),
    }


def _halves(n_rows: int, seed: int) -> list[Ints]:
    return np.split(np.random.default_rng(seed).permutation(n_rows), [CALIBRATION_ROWS])


def main(arguments: Sequence[str] | None = None) -> None:
    aggregate = studies.cifar_study(studies.cifar_options(__doc__).parse_args(arguments))
    for name, column in studies.NOISY_LABELS.items():
        study = replace(aggregate, label=column)
        show(f"{name} labels, clean calibration", study.measure(clean_calibration, studies.HEADS))
        show(f"{name} labels, noisy calibration", study.measure(noisy_calibration, studies.HEADS))


if __name__ == "__main__":
    main()

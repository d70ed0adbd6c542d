"""Appendix F on the CIFAR-10-C stream: buffers, the temperature's memory, weighting and TENT."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

import gatewise as gw
from benchmarks.trust_paper.backbone import DEVICE
from benchmarks.trust_paper.splits import CALIBRATION_ROWS
from benchmarks.trust_paper.stream import Stream, stream_options, stream_study
from benchmarks.trust_paper.study import MAIN_HEADS, Study
from benchmarks.trust_paper.tables import Figures, accuracy, log_loss, show_settings
from benchmarks.trust_paper.training import Head
from benchmarks.trust_paper.weighting import (
    STABILISERS,
    pooled_features,
    shift_of_outputs,
    weighted_sets,
)
from gatewise.nn import Tent

BUFFERS: dict[str, dict[str, Any]] = {
    **{f"window {size} alone": {"window": size, "feedback": False} for size in (512, 2048, 4096)},
    **{f"decay {rate} alone": {"decay": rate, "feedback": False} for rate in (0.001, 0.003, 0.01)},
    "default": {},
    **{f"window {size}": {"window": size} for size in (512, 4096)},
    **{f"decay {rate}": {"decay": rate} for rate in (0.003, 0.01)},
    **{f"step {step}": {"step": step} for step in (0.005, 0.01)},
    "APS": {"method": "aps"},
    "per class": {"per_class": True},
}
_TENT_BATCH = 50


def buffers(study: Study, head: Head, seed: int, source: str) -> dict[str, Figures]:
    raw = Stream.of(study, head, seed, source)
    online = raw.with_online(study.temperature(head, seed))
    late = raw.with_online(study.temperature(head, seed), delay=100)
    fixed = raw.with_fixed(study.temperature(head, seed))
    sets = {name: online.online_sets(**options) for name, options in BUFFERS.items()} | {
        "default, fixed temperature": fixed.online_sets(),
        "default, labels 100 rows late": late.online_sets(delay=100),
    }
    return {
        name: raw.of_sets(each) | {"Worst 500": gw.metrics.worst_window_coverage(each, raw.y)}
        for name, each in sets.items()
    }


def memory(study: Study, head: Head, seed: int, source: str) -> dict[str, Figures]:
    """A short memory follows the drift sooner, and costs more on clean rows, which have none."""
    raw, found = Stream.of(study, head, seed, source), {}
    for decay in (0, 0.001, 0.003, 0.01, 0.02, 0.05):
        fresh = partial(study.temperature, head, seed, decay=decay)
        online, late = raw.with_online(fresh()), raw.with_online(fresh(), delay=100)
        found[f"decay {decay}"] = {
            "ECE": online.ece(),
            "Log loss": log_loss(online.proba, raw.y),
            "Log loss, labels 100 rows late": log_loss(late.proba, raw.y),
            "Log loss, clean": log_loss(fresh().replay(raw.held, raw.held_y), raw.held_y),
        }
    return found


def weighting(study: Study, head: Head, seed: int) -> dict[str, Figures]:
    """No label of the stream is used. Each corruption gets a domain classifier of its own."""
    stream = Stream.of(study, head, seed).with_fixed(study.temperature(head, seed))
    plain, found = stream.fixed_sets(), {}
    for source in ("outputs", "features"):
        sets = {name: np.empty_like(plain) for name in STABILISERS}
        for corruption in np.unique(stream.corruption):
            part = stream.corruption == corruption
            new = stream.proba[part]
            shift = (
                shift_of_outputs(stream.held, new)
                if source == "outputs"
                else _shifts_of_features(study)[corruption]
            )
            for name, options in STABILISERS.items():
                sets[name][part] = weighted_sets(shift, stream.held, stream.held_y, new, **options)
        found |= {f"{source}, {name}": stream.of_sets(each) for name, each in sets.items()}
    return {"unweighted": stream.of_sets(plain)} | found


@cache
def _shifts_of_features(study: Study) -> dict[str, gw.ShiftWeights]:
    """These depend on neither head nor seed. A corruption's rows keep their order in the stream."""
    held = pooled_features(study, "test")[:CALIBRATION_ROWS]
    new, names = (
        pooled_features(study, "corrupted test"),
        study.splits["corrupted test"]["corruption"],
    )
    return {name: gw.ShiftWeights().fit(held, new[names == name]) for name in np.unique(names)}


def tent(study: Study, head: Head, seed: int, whole: bool) -> dict[str, Figures]:
    """Adapt without labels or resets: the head on the stream, or all on half of severity 5."""
    scaler = study.temperature(head, seed)
    stream, network = Stream.of(study, head, seed).with_fixed(scaler), study.network(head, seed)
    inputs = study.images("corrupted test") if whole else study.inputs("corrupted test")
    if whole:
        stream = stream.only((stream.severity == 5) & (stream.rows % 2 == 0))
        if not study.train_backbone:
            network.backbone = study.pretrained().to(DEVICE)
    adapting = Tent(network, temperature=scaler.temperature_)
    batches = torch.from_numpy(stream.rows).split(_TENT_BATCH)
    logits = torch.cat([adapting(inputs[rows].to(DEVICE)) for rows in batches])
    adapted = replace(stream, proba=logits.double().softmax(1).cpu().numpy())
    found = {}
    for name, each in (("no TENT", stream), ("TENT", adapted)):
        online = each.with_online(gw.OnlineTemperature().fit(each.held, each.held_y))
        found[name] = {
            "Accuracy": accuracy(each.proba, each.y),
            "ECE, fixed": each.ece(),
            "Coverage, fixed": gw.metrics.coverage(each.fixed_sets(), each.y),
        } | online.of_sets(online.online_sets())
    return found


def main(arguments: Sequence[str] | None = None) -> None:
    study = stream_study(stream_options(__doc__).parse_args(arguments))
    for source in ("validation", "test"):
        show_settings(f"Buffers, {source} stream", study.measure(buffers, MAIN_HEADS, source))
        show_settings(f"Temperature, {source} stream", study.measure(memory, MAIN_HEADS, source))
    show_settings("Importance weights", study.measure(weighting, MAIN_HEADS))
    if not study.train_backbone:
        with_norms = {name: head for name, head in MAIN_HEADS.items() if head.kind != "linear"}
        show_settings("TENT on the head", study.measure(tent, with_norms, False))
    show_settings("TENT on the whole network", study.measure(tent, MAIN_HEADS, True))


if __name__ == "__main__":
    main()

"""Appendices E.2 and F: each gate alone, hand against learned, and budget against risk."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

import gatewise as gw
from benchmarks.trust_paper.backbone import DEVICE
from benchmarks.trust_paper.splits import CALIBRATION_ROWS
from benchmarks.trust_paper.stream import Stream, stream_options, stream_study
from benchmarks.trust_paper.study import GATED, HEADS, Study
from benchmarks.trust_paper.tables import Figures, accuracy, log_loss, show
from benchmarks.trust_paper.training import Head
from gatewise.nn import GATES

FAMILIES = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}


def on_clean_and_stream(study: Study, head: Head, seed: int, source: str) -> Figures:
    raw, scaler = Stream.of(study, head, seed, source), study.temperature(head, seed)
    (clean,), y = study.proba(head, seed, source), study.splits[source]["label"]
    clean_loss, online = log_loss(scaler.predict(clean), y), raw.with_online(scaler)
    return {
        "Accuracy, clean": accuracy(clean, y),
        "ECE, clean, raw": gw.metrics.ece(clean, y),
        "Log loss, clean": clean_loss,
        "Accuracy": accuracy(raw.proba, raw.y),
        "ECE, raw": raw.ece(),
        "Log loss": log_loss(online.proba, raw.y),
        "Size": gw.metrics.set_size(online.online_sets()),
    }


def by_family(study: Study, head: Head, seed: int) -> Figures:
    online = Stream.of(study, head, seed).with_online(study.temperature(head, seed))
    sets = online.online_sets()
    return {
        f"Size, {family}": gw.metrics.set_size(sets[np.isin(online.corruption, names)])
        for family, names in FAMILIES.items()
    }


@torch.no_grad()
def openings(study: Study, head: Head, seed: int) -> Figures:
    """If the gates notice unreliable input, they close on noisy images."""
    network, split = study.network(head, seed), study.splits["corrupted test"]
    noisy = np.isin(split["corruption"], FAMILIES["noise"]) & (split["severity"] == 5)
    inputs = {"clean": study.inputs("test")[:600], "noisy": study.inputs("corrupted test")[noisy]}
    found = {}
    for kind, x in inputs.items():
        outputs = (network(batch.to(DEVICE)) for batch in x.split(128))
        means = torch.cat([out.gates.mean(1) for out in outputs]).mean(0).tolist()
        found |= {f"{gate}, {kind}": mean for gate, mean in zip(GATES, means, strict=True)}
    return dict(sorted(found.items()))


def frontier(study: Study, head: Head, seed: int) -> dict[str, Figures]:
    """Clean test rows, after temperature scaling. A review costs 1 and an error 10."""
    proba = study.temperature(head, seed).predict(*study.proba(head, seed, "test"))
    y = study.splits["test"]["label"]
    held, new = slice(CALIBRATION_ROWS), slice(CALIBRATION_ROWS, None)
    found: dict[str, Figures] = defaultdict(dict)
    for point in gw.frontier(gw.ConformalSets().fit(proba[held], y[held]), proba[new], y[new]):
        budget = f"{point.budget:.0%}"
        found["Cost"][f"Cost@{budget}"] = point.cost
        found[f"Risk at α = {point.alpha}"] |= {"Size": point.set_size, budget: point.risk}
    return found


def main(arguments: Sequence[str] | None = None) -> None:
    study = stream_study(stream_options(__doc__).parse_args(arguments))
    alone = {
        f"{name}: {gate} gate alone": Head(GATED[name].kind, (gate,))
        for name in ("evidence, hand", "evidence, learned")
        for gate in GATES
    }
    heads = HEADS | alone | {"innovation": Head("innovation")}
    for source in ("validation", "test"):
        show(f"Gates on {source} rows", study.measure(on_clean_and_stream, heads, source))
    show("Hand against learned", study.measure(by_family, HEADS))
    show("How far the gates open", study.measure(openings, GATED))
    points = study.measure(frontier, HEADS)
    for title in points["linear"][0]:
        show(title, {name: [seed[title] for seed in seeds] for name, seeds in points.items()})


if __name__ == "__main__":
    main()

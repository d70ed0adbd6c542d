"""Appendix G: the gates' share of parameters and of time, and what the online temperature costs."""

import argparse
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

import gatewise as gw
from benchmarks.harness import print_table, race
from benchmarks.trust_paper.backbone import DEVICE, Backbone
from benchmarks.trust_paper.study import CONTROLS, GATED
from benchmarks.trust_paper.training import Network, logits_of

BACKBONES = {"microsoft/resnet-18": 10, "microsoft/resnet-50": 2}


def size(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


@torch.no_grad()
def gates(name: str, classes: int, pixels: int, batch: int) -> list[list[str]]:
    """What gates add to the ungated head, as a share of it and of the whole network."""
    backbone = Backbone(name, pixels).to(DEVICE).eval()
    images = torch.randint(256, (batch, 32, 32, 3), dtype=torch.uint8, device=DEVICE)
    features = backbone(images)
    heads = {
        label: Network(head, backbone.channels, classes).to(DEVICE).eval()
        for label, head in (GATED | {"no gate": CONTROLS["no gate"]}).items()
    }
    runs = {label: partial(logits_of, network, features) for label, network in heads.items()}
    seconds = race(runs, rounds=31, calls=3) | race({"backbone": lambda: backbone(images).cpu()})
    sizes = {label: size(module) for label, module in (heads | {"backbone": backbone}).items()}

    def shares(amounts: dict[str, float], label: str) -> list[str]:
        added = amounts[label] - amounts["no gate"]
        return [
            f"{added / amounts[label]:.1%}",
            f"{added / (amounts[label] + amounts['backbone']):.3%}",
        ]

    return [
        [name, str(batch), label, *shares(sizes, label), *shares(seconds, label)] for label in GATED
    ]


def temperature(classes: int, rows: int = 2000) -> list[str]:
    """Microseconds a row, against a refit with SciPy on the last 200 rows after each label."""
    rng = np.random.default_rng(0)
    proba = rng.dirichlet([0.3] * classes, rows)
    y = rng.multinomial(1, proba).argmax(1)
    scaler, logits = gw.OnlineTemperature().fit(proba, y), np.log(proba[:200])

    def loop() -> None:
        for p, label in zip(proba, y.tolist(), strict=True):
            scaler.predict(p)
            scaler.update(p, label)

    def loss(log_temperature: float) -> float:
        return -log_softmax(logits / np.exp(log_temperature), 1)[np.arange(200), y[:200]].mean()

    seconds = race(
        {
            "loop": loop,
            "replay": partial(scaler.replay, proba, y),
            "refit": partial(minimize_scalar, loss, bounds=(-3, 4), method="bounded"),
        }
    )
    each = (seconds["loop"] / rows, seconds["replay"] / rows, seconds["refit"])
    return [str(classes), *(f"{1e6 * value:,.1f}" for value in each)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pixels", type=int, default=160)
    pixels = parser.parse_args(arguments).pixels
    shares = [f"{what}, of {whole}" for what in ("Parameters", "Time") for whole in ("head", "all")]
    rows = (gates(*model, pixels, batch) for model in BACKBONES.items() for batch in (1, 32))
    print_table(["Backbone", "Batch", "Gates", *shares], [row for part in rows for row in part])
    print_table(
        ["Classes", "Loop, µs", "Replay, µs", "SciPy, µs"], list(map(temperature, (2, 10, 100)))
    )


if __name__ == "__main__":
    main()

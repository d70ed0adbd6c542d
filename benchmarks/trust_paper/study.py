"""A data set with its backbone and protocol. It trains heads on demand, and keeps the results."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

import gatewise as gw
from benchmarks import harness
from benchmarks.trust_paper import splits, training
from benchmarks.trust_paper.backbone import Backbone, cached_features, save_array
from benchmarks.trust_paper.splits import Split, fingerprint
from benchmarks.trust_paper.training import Head, Network, Protocol
from gatewise.stats.arrays import Floats

FOLDER = "trust_paper"
CONTROLS = {"linear": Head("linear"), "no gate": Head("none")}
GATED = {
    f"{reading}, {encoder}": Head(f"{reading}-{encoder}")
    for reading in ("feedback", "evidence")
    for encoder in ("hand", "learned")
}
HEADS = CONTROLS | GATED
# The two learned encoders tie on validation rows. Ablations follow the faster, beside the controls.
CHOSEN = "evidence, learned"
MAIN_HEADS = CONTROLS | {CHOSEN: GATED[CHOSEN]}
NOISY_LABELS = {"aggregate": "aggre_label", "worst": "worse_label"}


@dataclass(frozen=True, eq=False)
class Study:
    """`label` names the column to train on. `splits` needs `"train"` and `"validation"`."""

    splits: dict[str, Split]
    label: str
    backbone: str
    pixels: int
    protocol: Protocol
    train_backbone: bool
    seeds: int
    _memory: dict[str, Tensor] = field(default_factory=dict)

    def measure(
        self, experiment: Callable[..., Any], heads: Mapping[str, Head], *arguments: object
    ) -> dict[str, list[Any]]:
        """Return `experiment(study, head, seed, *arguments)` by head and seed, or recall it."""
        rows = [split.name for split in self.splits.values()]
        case = f"{experiment.__name__}-{fingerprint(rows, arguments)}"

        def result(head: Head, seed: int) -> Any:
            run = partial(experiment, self, head, seed, *arguments)
            return harness.resume(self._run(head, seed), case, run)

        return {
            name: [result(head, seed) for seed in range(self.seeds)] for name, head in heads.items()
        }

    def proba(self, head: Head, seed: int, *names: str) -> list[Floats]:
        """Return the trained head's probabilities on each named split."""
        network, found = cache(lambda: self.network(head, seed)), []
        for name in names:
            path = harness.RESULTS / self._run(head, seed) / f"{self.splits[name].name}.npy"
            if not path.exists():
                save_array(path, training.logits_of(network(), self.inputs(name)))
            found.append(softmax(np.load(path), 1))
        return found

    def temperature(
        self, head: Head, seed: int, label: str = "label", **options: float
    ) -> gw.OnlineTemperature:
        """Return a temperature that is fitted to the validation rows."""
        (proba,) = self.proba(head, seed, "validation")
        return gw.OnlineTemperature(**options).fit(proba, self.splits["validation"][label])

    def network(self, head: Head, seed: int) -> Network:
        """Return the trained network."""
        folder = harness.RESULTS / self._run(head, seed)
        folder.mkdir(parents=True, exist_ok=True)
        inputs, labels = self.inputs("train"), torch.tensor(self.splits["train"][self.label]).long()
        backbone = self.pretrained() if self.train_backbone else None
        channels = backbone.channels if backbone else inputs.shape[2]
        torch.manual_seed(seed)
        network = Network(head, channels, int(labels.max()) + 1, backbone)
        if head.kind == "innovation":
            network.head.fit_inputs(self.features("train")[:500].float())
        training.train(network, inputs, labels, self.protocol, seed, folder / "checkpoint.pt")
        return network

    def pretrained(self) -> Backbone:
        return Backbone(self.backbone, self.pixels)

    def inputs(self, name: str) -> Tensor:
        """Return a split's frozen features, or its images if the backbone is trained."""
        return self.images(name) if self.train_backbone else self.features(name)

    def images(self, name: str) -> Tensor:
        split = self.splits[name]
        return self._kept(f"images of {split.name}", lambda: torch.from_numpy(split.images()))

    def features(self, name: str) -> Tensor:
        """Return the pretrained backbone's feature maps, (n, steps, channels)."""
        split, source = self.splits[name], fingerprint(self.backbone, self.pixels)
        folder = harness.RESULTS / FOLDER / f"features-{source}" / split.name
        make = partial(cached_features, folder, self.pretrained, split.images, len(split))
        return self._kept(f"features of {split.name}", make)

    def adding(self, more: dict[str, Split]) -> "Study":
        return replace(self, splits=self.splits | more)

    def _kept(self, key: str, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._memory:
            self._memory[key] = make()
        return self._memory[key]

    def _run(self, head: Head, seed: int) -> str:
        set_up = self.backbone, self.pixels, self.protocol, self.train_backbone
        key = fingerprint(self.splits["train"].name, self.label, head, *set_up)
        return f"{FOLDER}/{head.kind}-{key}-{seed}"


def options(description: str | None, backbone: str) -> argparse.ArgumentParser:
    """Return a parser with the options that all experiments share."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="holds cifar10n, cifar10c and pcam")
    add("--backbone", default=backbone, help="a ResNet on Hugging Face, or a folder with one")
    add("--pixels", type=positive, default=160, help="the side to which images are scaled")
    add("--train-backbone", action="store_true", help="train the backbone too; wants a GPU")
    add("--epochs", type=positive, default=8, help="passes over the training rows")
    add("--seeds", type=positive, default=3, help="how often to repeat everything")
    return parser


def cifar_options(description: str | None) -> argparse.ArgumentParser:
    parser = options(description, "microsoft/resnet-18")
    parser.add_argument("--train-rows", type=positive, default=12000, help="images to train on")
    return parser


def cifar_study(args: argparse.Namespace) -> Study:
    """Return CIFAR-10N with its aggregate labels."""
    if args.data is None:
        raise SystemExit("--data FOLDER is required.")
    protocol = Protocol(batch_size=128, epochs=args.epochs, dropout=0.3, linear_rate=1e-3)
    rows = splits.cifar10n(args.data, args.train_rows)
    return study_of(args, rows, NOISY_LABELS["aggregate"], protocol)


def study_of(
    args: argparse.Namespace, rows: dict[str, Split], label: str, protocol: Protocol
) -> Study:
    return Study(rows, label, args.backbone, args.pixels, protocol, args.train_backbone, args.seeds)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)

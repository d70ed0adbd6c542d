"""A small convolutional network before a larger one on CIFAR-10, beside a threshold set by hand."""

from pathlib import Path

import cyclopts
import numpy as np
import torch
from sklearn.metrics import log_loss
from torch import nn

import gatewise as gw
from benchmarks.harness import RESULTS, print_table, race
from benchmarks.trust_paper.loaders import decode, read_split

MAX_DROP, EPOCHS, BATCH = 0.01, 3, 128


def network(widths: tuple[int, ...]) -> nn.Module:
    layers = []
    for before, width in zip((3, *widths), widths, strict=False):
        convolution = nn.Conv2d(before, width, 3, padding=1)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[-1] * 4 ** (5 - len(widths)), 10))


def trained(widths: tuple[int, ...], data: Path) -> nn.Module:
    torch.manual_seed(0)
    model, cache = network(widths), RESULTS / f"cifar-{widths[-1]}.pt"
    if not cache.exists():
        X, y = images(data, "train")
        optimiser = torch.optim.Adam(model.parameters())
        steps = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(y)).split(BATCH)]
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, len(steps))
        for rows in steps:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
        RESULTS.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), cache)
    model.load_state_dict(torch.load(cache))
    return model.eval()


def images(data: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    rows = read_split(data / "cifar10n", split)
    pixels = torch.tensor(decode(rows["image"])).permute(0, 3, 1, 2)
    return pixels / 255, torch.tensor(rows["label"].to_list())


@torch.inference_mode()
def logits(model: nn.Module, X: torch.Tensor) -> torch.Tensor:
    """It takes as many images at a time as gatewise does."""
    return torch.cat([model(part) for part in X.split(1365)])


def main(data: Path, splits: int = 5) -> None:
    """Of the 10,000 test images, 100 go to `fit`, 4,900 calibrate and 5,000 test."""
    small, large = trained((16, 32), data), trained((32, 64, 128), data)
    X, y = images(data, "test")
    ours, theirs = (logits(each, X).double().softmax(dim=1).numpy() for each in (small, large))
    truth, top = y.numpy(), ours.max(axis=1)
    drops = (theirs.argmax(axis=1) == truth).astype(int) - (ours.argmax(axis=1) == truth)
    runs: dict[str, list[list[float]]] = {}

    def note(name: str, routed: np.ndarray, proba: np.ndarray, test: np.ndarray) -> None:
        accuracy = np.mean(proba.argmax(axis=1) == truth[test])
        runs.setdefault(name, []).append([routed.mean(), accuracy, log_loss(truth[test], proba)])

    for seed in range(splits):
        fit, cal, test = np.split(np.random.default_rng(seed).permutation(len(y)), [100, 5000])
        model = gw.RoutedClassifier(large, surrogate=small, max_drop=MAX_DROP)
        model.fit(X[fit], truth[fit], X_cal=X[cal], y_cal=truth[cal])
        labels, routed, scores = model.decide(X[test])
        runs.setdefault("gatewise, `predict`", []).append(
            [routed.mean(), np.mean(labels == truth[test]), np.nan]
        )
        proba, routed = (
            model.predict_proba(X[test]),
            routed & (scores >= model.policy_.proba_threshold),
        )
        note("gatewise, `predict_proba`", routed, proba, test)
        by_hand = gw.certify(top[cal], degradation=drops[cal], max_drop=MAX_DROP)
        for name, routed in (
            ("`certify` on the top probability", by_hand.route(top[test])),
            ("the small network", np.ones(len(test), bool)),
            ("the large one", np.zeros(len(test), bool)),
        ):
            note(name, routed, np.where(routed[:, None], ours[test], theirs[test]), test)
    print_table(
        ["", "routed", "accuracy", "log loss"],
        [[name, *(f"{x:.4f}" for x in np.mean(each, axis=0))] for name, each in runs.items()],
    )

    rows = []
    for batch, calls in ((X[:1], 200), (X[:64], 10), (X[:5000], 1)):
        rivals = {
            "alone": lambda batch=batch: logits(small, batch),
            "ours": lambda batch=batch: model.decide(batch, escalate=False),
        }
        alone, ours = race(rivals, rounds=41, calls=calls).values()
        rows.append([len(batch), f"{alone * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{ours / alone:.3f}"])
    print_table(["images", "the small network, ms", "`decide`, ms", "ratio"], rows)


if __name__ == "__main__":
    cyclopts.run(main)

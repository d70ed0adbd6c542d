"""The gated model's speed beside a GRU of equal width: python -m benchmarks.nn_speed

Both read frames as wide as their state, and both end in an average over time and a linear head.
With --device cuda, the gated model's step is also timed as a CUDA graph, as `fit` runs it.
"""

import argparse
from functools import partial

import numpy as np
import torch

from benchmarks.harness import print_table, race
from benchmarks.nn_rivals import GRUClassifier
from gatewise.nn import Output, SequenceClassifier, TrustGatedSSM
from gatewise.nn.cuda.graphs import Graphed
from gatewise.nn.scan import scan
from gatewise.nn.training import gradients

SHAPES = ((64, 1024, 128), (128, 128, 64))
CLASSES = 6


class BareGRU(torch.nn.Module):
    """A GRU that spends no time on missing values."""

    def __init__(self, width, depth):
        super().__init__()
        self.gru = torch.nn.GRU(width, width, depth, batch_first=True)
        self.head = torch.nn.Linear(width, CLASSES)

    def forward(self, x):
        return Output(self.head(self.gru(x)[0].mean(1)), None, None, None, None)


def timed(rivals, device, rounds):
    """Race after a warm-up. On a card, each timing is of ten calls and the wait for them."""
    if device == "cpu":
        race(rivals, rounds=1)
        return race(rivals, rounds)

    def ten_times(run):
        for _ in range(10):
            run()
        torch.cuda.synchronize()

    waited = {name: partial(ten_times, run) for name, run in rivals.items()}
    race(waited, rounds=1)
    return {name: seconds / 10 for name, seconds in race(waited, rounds).items()}


def training_steps(device, rounds):
    cases = [("innovation", 1), ("innovation", 3), ("none", 1)]
    cases += [("innovation with changes", 1), ("evidence-learned", 1), ("feedback-learned", 1)]
    rows = []
    for batch, steps, width in SHAPES:
        x = torch.randn(batch, steps, width, device=device)
        labels = torch.randint(CLASSES, (batch,), device=device)
        networks = {("GRU", depth): BareGRU(width, depth) for depth in (1, 3)}
        for name, depth in cases:
            options = {"trust": name.split()[0], "changes": name.endswith("changes")}
            network = TrustGatedSSM(width, CLASSES, width=width, depth=depth, **options)
            networks[name, depth] = network.to(device).fit_inputs(x[:8])
        calls = {case: partial(gradients, net.to(device), 0.0) for case, net in networks.items()}
        if device != "cpu":
            calls |= {(f"{t}, graphed", d): Graphed(calls[t, d]) for t, d in cases}
        seconds = timed({c: partial(call, x, labels) for c, call in calls.items()}, device, rounds)
        for (name, depth), own in seconds.items():
            ratios = (f"{seconds['GRU', layers] / own:.1f}×" for layers in (depth, 1))
            rows.append([f"{batch} × {steps} × {width}", name, depth, f"{1e3 * own:.2f}", *ratios])
    print_table(["shape", "model", "depth", "ms", "GRU of equal depth", "GRU of depth 1"], rows)


def scan_alone(device, rounds):
    batch, steps, width = SHAPES[0]
    drive, d_states = torch.randn(2, batch, steps, width, device=device)
    rate = TrustGatedSSM(1, 2, width=width).blocks[0].coefficients()[0].detach().to(device)
    mix, start = torch.rand(batch, steps, device=device), drive.new_zeros(batch, width)
    out = torch.empty_like(drive)

    def both_ways(*_):
        leaves = drive.detach().requires_grad_(), rate.detach().requires_grad_()
        return list(torch.autograd.grad(scan(*leaves, mix, mix, start), leaves, d_states))

    def same_traffic():
        # Forward reads one array and writes one; backward reads two and writes one.
        out.copy_(drive)
        torch.add(drive, d_states, out=out)

    run = both_ways if device == "cpu" else partial(Graphed(both_ways), start, start)
    own, floor = timed({"scan": run, "floor": same_traffic}, device, rounds).values()
    row = [f"{1e3 * own:.2f}", f"{1e3 * floor:.2f}", f"{own / floor:.1f}×"]
    print_table(["scan, ms", "memory floor, ms", "ratio"], [row])


def whole_fit(device, rounds):
    """Time `fit` with all that it does, against a GRU in the same training loop."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1280, 128, 6)), rng.integers(CLASSES, size=1280)
    epochs = 3 if device == "cpu" else 50
    options = {"epochs": epochs, "patience": epochs, "device": device, "progress": False}
    rows = []
    for depth in (1, 3):
        fits = {
            make: partial(make(depth=depth, **options).fit, X, y)
            for make in (SequenceClassifier, GRUClassifier)
        }
        fits[SequenceClassifier]()
        own, rival = race(fits, rounds=min(rounds, 3)).values()
        rows.append([depth, f"{own:.2f}", f"{rival:.2f}", f"{rival / own:.1f}×"])
    print_table(["depth", "fit, s", "GRU, s", "ratio"], rows)


def streaming(rounds):
    rng, rows = np.random.default_rng(0), []
    for channels, width, depth in ((6, 64, 3), (64, 64, 1), (128, 128, 1), (128, 128, 3)):
        X = rng.standard_normal((64, 32, channels))
        model = SequenceClassifier(width=width, depth=depth, epochs=1, progress=False)
        stream = model.fit(X, np.arange(64) % CLASSES).stream()
        cell, frames = torch.nn.GRUCell(channels, width), list(X.reshape(-1, channels))
        tensors = [torch.tensor(frame[None]).float() for frame in frames]

        def ours(stream=stream, frames=frames):
            for frame in frames:
                stream.step(frame)

        @torch.inference_mode()
        def theirs(cell=cell, tensors=tensors):
            state = None
            for tensor in tensors:
                state = cell(tensor, state)

        own, rival = timed({"ours": ours, "theirs": theirs}, "cpu", rounds).values()
        times = (f"{1e6 * seconds / len(frames):.1f}" for seconds in (own, rival))
        rows.append([channels, width, depth, *times, f"{rival / own:.1f}×"])
    print_table(["channels", "width", "depth", "step, µs", "one GRUCell, µs", "ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{options.device}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    for part in (training_steps, scan_alone, whole_fit):
        part(options.device, options.rounds)
    streaming(options.rounds)


if __name__ == "__main__":
    main()

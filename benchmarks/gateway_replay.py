"""`llm_cascades` through the real gateway, with gpt-4o-mini before gpt-4o at max_drop=0.02.

Local stand-ins replay each model's logged correctness, confidence and cost. The stand-in judge
gives the logged verdict, and bills as gpt-4o would. Every other request is streamed.
"""

import asyncio
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts
import numpy as np
import polars as pl

import gatewise as gw
from benchmarks.datasets import read
from benchmarks.harness import print_table, resume
from gatewise.gateway.demo.driver import Driver, running
from gatewise.gateway.demo.stand_in import Said, StandIn
from gatewise.gateway.prices import Price, Usage

CHEAP, DEAR, MAX_DROP = "gpt-4o-mini", "gpt-4o", 0.02
PRICES = {CHEAP: Price(0.15, 0.6), DEAR: Price(2.5, 10), "judge": Price(2.5, 10)}
CHECKPOINTS, AUDIT = (1000, 4000), 0.02


class Replay(StandIn):
    """`given` has the model that last answered each prompt."""

    def __init__(self, log: pl.DataFrame) -> None:
        super().__init__(self.replay, PRICES)
        self.rows, self.given = {row["prompt"]: row for row in log.iter_rows(named=True)}, {}

    def usage(self, prompt: str, model: str) -> Usage:
        """The log has no counts of tokens, so all of a call's cost is put down as input."""
        return Usage(round(1e6 * self.rows[prompt][f"cost__{model}"] / PRICES[model].input))

    def replay(self, body: dict) -> Said:
        text, model = body["messages"][-1]["content"], body["model"]
        if model == "judge":
            a, b = (json.loads(text)[side].startswith("Right") for side in "AB")
            verdict = json.dumps({"better": "tie" if a == b else "AB"[b]})
            return Said(verdict, Usage(len(str(body["messages"])) // 4, 40))
        row, self.given[text] = self.rows[text], model
        answer = f"{'Right' if row[f'correct__{model}'] else 'Wrong'}, says {model}"
        return Said(answer, self.usage(text, model), max(row[f"logconf__{model}"], -9999))

    def alone(self, prompts: list[str]) -> float:
        return sum(PRICES[DEAR].of(self.usage(prompt, DEAR)) for prompt in prompts)


def write_config(folder: Path, url: str, sample: float, audit: float) -> Path:
    lines = [
        f'[models.{name}]\nurl = "{url}"\nmodel = "{name}"\n'
        f"price = {{ input = {price.input}, output = {price.output} }}"
        for name, price in PRICES.items()
    ]
    lines.append(f'[routes.{DEAR}]\nreference = "{DEAR}"\ncheap = ["{CHEAP}"]\njudge = "judge"')
    lines.append(f"max_drop = {MAX_DROP}\n[learning]\nsample = {sample}\naudit = {audit}")
    folder.mkdir(exist_ok=True)
    (folder / "gateway.toml").write_text("\n".join([*lines, "daily_budget = 100"]))
    return folder / "gateway.toml"


def requests(prompts: list[str]) -> Iterator[dict]:
    for n, prompt in enumerate(prompts):
        yield {
            "model": DEAR,
            "messages": [{"role": "user", "content": prompt}],
            "stream": n % 2 > 0,
        }


async def send(gateway: Driver, prompts: list[str]) -> None:
    """Pause now and then, as traffic would that is slow beside the seconds of an attempt."""
    for start in range(0, len(prompts), 125):
        await gateway.chat(requests(prompts[start : start + 125]))
        await gateway.settled()


async def all_judged(log: pl.DataFrame, folder: Path) -> dict:
    """At each checkpoint a copy of the gateway, without audits, takes the prompts after 4,000."""
    prompts, models, found = log["prompt"].to_list(), Replay(log), {}
    later, learning_cost = prompts[CHECKPOINTS[-1] :], 0.0
    async with models.serving() as url:
        for start, end in zip((0, *CHECKPOINTS), CHECKPOINTS, strict=False):
            before = models.bills.total()
            async with running(write_config(folder / "learning", url, 1, 1)) as gateway:
                await send(gateway, prompts[start:end])
                checks = (await gateway.status()).spent_on
            learning_cost += models.bills.total() - before - models.alone(prompts[start:end])
            copy, before = (
                shutil.copytree(folder / "learning", folder / str(end)),
                models.bills.total(),
            )
            async with running(write_config(copy, url, 0, 0)) as gateway:
                shown = -(await gateway.status()).saved
                await gateway.chat(requests(later))
                shown += (await gateway.status()).saved
            saved = 1 - (models.bills.total() - before) / models.alone(later)
            rows = [models.rows[prompt] for prompt in later]
            drops = [
                r[f"correct__{DEAR}"] - r[f"correct__{models.given[r['prompt']]}"] for r in rows
            ]
            mean_cost = models.alone(later) / len(later)
            audits = AUDIT * (mean_cost + checks["judge"] / end)
            net = saved * mean_cost - audits
            error = abs(shown / (saved * models.alone(later)) - 1)
            found[end] = [
                saved,
                np.mean(drops),
                learning_cost,
                net,
                *raw_confidence(log, end),
                error,
            ]
    return found


def raw_confidence(log: pl.DataFrame, n_judged: int) -> tuple[float, float]:
    """Certify a threshold on the cheap model's confidence, once, on all that was judged."""
    scores, cheap, dear = (
        log[c].to_numpy() for c in (f"logconf__{CHEAP}", f"cost__{CHEAP}", f"cost__{DEAR}")
    )
    drops = (log[f"correct__{DEAR}"].cast(float) - log[f"correct__{CHEAP}"].cast(float)).to_numpy()
    certificate = gw.certify(scores[:n_judged], degradation=drops[:n_judged], max_drop=MAX_DROP)
    routed, later = certificate.route(scores), slice(CHECKPOINTS[-1], None)
    spent = cheap * certificate.certified + dear * ~routed
    return float(1 - spent[later].sum() / dear[later].sum()), float((drops * routed)[later].mean())


async def by_default(log: pl.DataFrame, folder: Path) -> dict:
    """Send the whole log at the default rates, and set the gateway's figures beside the truth."""
    prompts, models, in_debt = log["prompt"].to_list(), Replay(log), 0
    async with models.serving() as url, running(write_config(folder, url, 0.2, AUDIT)) as gateway:
        for end in range(125, len(prompts) + 125, 125):
            await send(gateway, prompts[end - 125 : end])
            in_debt = end if models.bills.total() > models.alone(prompts[:end]) else in_debt
        status, bills, alone = await gateway.status(), models.bills.total(), models.alone(prompts)
    return {
        "paid back": in_debt + 125 if bills < alone else None,
        "spent": [status.spent, bills],
        "baseline": [status.baseline, alone],
        "saved": [status.saved, alone - bills],
    }


def measure(run, log: pl.DataFrame, seed: int) -> dict:
    def once() -> dict:
        with TemporaryDirectory() as folder:
            return asyncio.run(
                run(log[np.random.default_rng(seed).permutation(len(log))], Path(folder))
            )

    return resume("gateway_replay", f"{run.__name__}-{seed}", once)


def main(data: Path, /, orders: int = 8) -> None:
    log = read(data, "llm_cascades").unique("prompt", keep="first", maintain_order=True)
    runs, rows = [measure(all_judged, log, seed) for seed in range(orders)], []
    for end in CHECKPOINTS:
        table = np.array([run[str(end)] for run in runs])
        saved, drop, debt, net, *rival, error = table.mean(axis=0)
        spread = f"{table[:, 0].min():.0%} to {table[:, 0].max():.0%}"
        ours = (
            f"{saved:.1%} ({spread})",
            f"{100 * drop:.1f} (at most {100 * table[:, 1].max():.1f})",
        )
        theirs = f"{rival[0]:.1%}", f"{100 * rival[1]:.1f}"
        rows.append([f"{end:,}", *ours, f"{end + debt / net:,.0f}", *theirs])
        rows[-1].append(f"{error:.1%} (at most {table[:, -1].max():.1%})")
    print_table(
        [
            "Judged",
            "Saved",
            "Points lost",
            "Paid back at",
            "Rival saves",
            "and loses",
            "Error of `saved`",
        ],
        rows,
    )
    mean = log.mean().row(0, named=True)
    saved = 1 - mean[f"cost__{CHEAP}"] / mean[f"cost__{DEAR}"]
    drop = mean[f"correct__{DEAR}"] - mean[f"correct__{CHEAP}"]
    print(f"{CHEAP} alone saves {saved:.0%} and loses {100 * drop:.1f} points.\n")
    rows = []
    for seed in range(orders):
        run = measure(by_default, log, seed)
        pairs = (
            f"{run[name][0]:.4f} / {run[name][1]:.4f}" for name in ("spent", "baseline", "saved")
        )
        rows.append([seed, run["paid back"] or "not yet", *pairs])
        rows[-1].append(f"{run['saved'][0] / run['saved'][1] - 1:+.1%}")
    print_table(["Order", "Paid back at", "Spent, ours / true", "Baseline", "Saved", "Error"], rows)


if __name__ == "__main__":
    cyclopts.run(main)

"""A router, a cascade and a ladder from one made-up log of three language models."""

import numpy as np
import polars as pl

import gatewise as gw

COST = {"small": 1.0, "medium": 5.0, "large": 30.0}


def make_log(n_rows: int, seed: int) -> pl.DataFrame:
    """The small model fails on most proofs, and tends to know it."""
    rng = np.random.default_rng(seed)
    verb = rng.choice(["List", "Translate", "Prove"], n_rows)
    small = rng.random(n_rows) > np.where(verb == "Prove", 0.6, 0.02)
    return pl.DataFrame(
        {
            "prompt": [f"{v} statement number {rng.integers(10**9)}" for v in verb],
            "confidence": small + rng.normal(0, 0.4, n_rows),
            "small": small,
            "medium": rng.random(n_rows) > 0.03,
            "large": rng.random(n_rows) > 0.01,
        }
    )


log, new = make_log(4000, seed=0), make_log(4000, seed=1)
safe = log["small"] >= log["large"]

router = gw.Router(alpha=0.05).fit(log["prompt"], safe)
routed = router.route(new["prompt"])
print(router.certificate_)
print(f"Router:  {np.where(routed, COST['small'], COST['large']).mean():.1f} a prompt")

cascade = gw.Router(alpha=0.05).fit(log["prompt", "confidence"], safe)
print(f"Cascade: {COST['small'] + COST['large'] * (~cascade.route(new)).mean():.1f} a prompt")

ladder = gw.Ladder(list(COST), alpha=0.05, confidence={"small": "confidence"})
ladder.fit(log["prompt", "confidence"], quality=log, cost=COST)
print(f"Ladder:  {ladder.spending(new, COST).mean():.1f} a prompt, against {COST['large']:.0f}")

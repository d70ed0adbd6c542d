"""A classifier gets worse as its sensor drifts. Online sets keep their coverage; fixed ones do not.

Run it with `python examples/drifting_stream.py`.
"""

import numpy as np
from scipy.special import softmax

import gatewise as gw

rng = np.random.default_rng(0)


def classify(signal):
    """Return probabilities and true labels for rows whose signal has the given strength."""
    y = rng.integers(5, size=len(signal))
    readings = rng.normal(size=(len(y), 5)) + np.eye(5)[y] * signal[:, None]
    return softmax(3 * readings, axis=1), y


held_out = classify(np.full(1000, 3.0))
proba, y = classify(np.linspace(3.0, 1.0, 20_000))

# In production: answer each row, send a few to review, and learn from their labels alone.
stream = gw.OnlineSets(alpha=0.1).fit(*held_out)
budget = gw.ReviewBudget(0.05)
live = []
for row_id, p in enumerate(proba):
    live.append(stream.predict(p, id=row_id))
    decision = budget.decide(p)
    if decision.review:
        stream.update(y[row_id], id=row_id, label_weight=decision.label_weight)

# On a log: the same in one call, here with every label, 50 rows late.
replayed = gw.OnlineSets(alpha=0.1).fit(*held_out).replay(proba, y, delay=50)
fixed = gw.ConformalSets(alpha=0.1).fit(*held_out).predict(proba)

for name, sets in {"fixed": fixed, "all labels, late": replayed, "5% reviewed": live}.items():
    print(
        f"{name:17} coverage {gw.metrics.coverage(sets, y):.3f}, "
        f"worst 500 rows {gw.metrics.worst_window_coverage(sets, y):.3f}, "
        f"mean size {gw.metrics.set_size(sets):.2f}"
    )
print(budget.describe())

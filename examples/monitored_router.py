"""A router meets a shift: the alarm comes, all goes to the reference, and routing resumes."""

import numpy as np

import gatewise as gw

rng = np.random.default_rng(0)


def requests(n: int, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """The cheap model mostly copes while a request's first feature is under `limit`."""
    X = rng.random((n, 4))
    return X, rng.random(n) > np.where(X[:, 0] < limit, 0.02, 0.7)


router = gw.Router(alpha=0.1).fit(*requests(6000, limit=0.7))
print(router.certificate_.statement)
watched = gw.MonitoredRouter(router, audit_rate=0.1, random_state=0)

for day in range(1, 10):
    X, safe = requests(5000, limit=0.7 if day < 4 else 0.4)
    decisions = watched.decide(X)
    for row in np.flatnonzero(decisions.audit):
        watched.feedback(decisions.id[row], safe=safe[row])
    routed = decisions.routed
    print(f"Day {day}: {routed.sum():,} rows routed, {(routed & ~safe).sum():,} of them unsafe")
    if watched.alarm:
        try:
            print(watched.recalibrate().detail)
        except ValueError as refusal:
            print(refusal)

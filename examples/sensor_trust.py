"""From raw sensor frames to trust, prediction sets and review decisions, on a simulated pump.

Run `python examples/sensor_trust.py`. It needs the nn extra and matplotlib, and writes
sensor_trust.svg in the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np

import gatewise as gw
from gatewise.nn import SequenceClassifier, add_fault

CONDITIONS = np.array(["healthy", "imbalance", "worn bearing"])
WINDOW, SHOWN = 128, 12
rng = np.random.default_rng(0)


def record(windows):
    """Simulate three vibration channels. Imbalance adds a slow wobble, and wear a fast hum."""
    condition = rng.integers(3, size=windows)
    turn = np.arange(WINDOW)[:, None] * rng.normal(0.25, 0.02, (windows, 1, 1))
    turn = turn + rng.uniform(0, 20, (windows, 1, 1)) + np.array([0, 1, 2])
    severity = rng.uniform(0.02, 0.4, (windows, 1, 1))
    symptom = np.sin(np.array([0, 0.5, 3])[condition, None, None] * turn)
    frames = np.sin(turn) + severity * symptom + rng.normal(0, 0.1, turn.shape)
    return frames, CONDITIONS[condition]


# Train and calibrate on clean recordings.
model = SequenceClassifier(width=32, epochs=20, random_state=0).fit(*record(1000))
X_cal, y_cal = record(300)
sets = gw.OnlineSets(alpha=0.05, classes=model.classes_).fit(model.predict_proba(X_cal), y_cal)
reviewers = gw.ReviewBudget(budget=0.2)

# In service, the sensor fails in every other window.
X, y = record(400)
for row in range(1, len(X), 2):
    fault = rng.choice(["dropout", "stuck", "noise", "bias"])
    X[row] = add_fault(X[row], fault, model.scaling_[1], random_state=rng)

stream, trust, issued, answers, reviewed = model.stream(), [], [], [], []
for frames, truth in zip(X, y, strict=True):
    stream.reset()  # These windows are unrelated. One continuous signal needs no reset.
    for frame in frames:
        proba = stream.step(frame)
        trust.append(stream.trust)
    issued.append(sets.predict(proba))
    answers.append(model.classes_[proba.argmax()])
    decision = reviewers.decide(proba)
    reviewed.append(decision.review)
    # Only a review yields a label. Its weight undoes the choice of hard windows for review.
    sets.update(truth if decision.review else None, label_weight=decision.label_weight)

wrong, reviewed = np.array(answers) != y, np.array(reviewed)
print(f"Accuracy: {1 - wrong.mean():.1%}. Frames distrusted: {np.mean(np.less(trust, 0.5)):.1%}.")
print(
    f"Coverage: {gw.metrics.coverage(issued, y, classes=model.classes_):.1%}, for a target of 95%."
)
print(f"Mean set size: {gw.metrics.set_size(issued):.2f}.")
print(f"Reviewing {reviewed.mean():.0%} of windows caught {reviewed[wrong].mean():.0%} of errors.")

figure, (signal, belief, verdict) = plt.subplots(3, sharex=True, figsize=(11, 6), layout="tight")
middles = (np.arange(SHOWN) + 0.5) * WINDOW
signal.plot(np.concatenate(X[-SHOWN:]), linewidth=0.5)
signal.set(ylabel="raw frames", title=f"The last {SHOWN} windows")
belief.fill_between(np.arange(SHOWN * WINDOW), trust[-SHOWN * WINDOW :], step="mid")
belief.set(ylabel="trust")
windows, members = np.nonzero(issued[-SHOWN:])
verdict.scatter(middles[windows], members, s=300, marker="s", color="lightblue", label="in the set")
verdict.scatter(middles, model.classes_.searchsorted(y[-SHOWN:]), color="black", label="truth")
verdict.scatter(middles, np.where(reviewed[-SHOWN:], 3, np.nan), marker="v", color="firebrick")
verdict.set(xlabel="frame", ylim=(-0.6, 3.6))
verdict.set_yticks(range(4), [*model.classes_, "sent to review"])
verdict.legend(loc="upper center", bbox_to_anchor=(0.85, -0.15), ncols=2, frameon=False)
figure.savefig("sensor_trust.svg")
print("Wrote sensor_trust.svg.")

"""Train a local classifier on the labels that an LLM gave, and call the LLM only when unsure."""

import numpy as np

import gatewise as gw

INTENTS = {"card": ["card", "pin", "chip"], "refund": ["refund", "return", "charged"]}
FILLER = ["please", "help", "my", "why", "was", "the", "today", "again", "not", "working"]
asked: list[str] = []


def llm(texts: list[str]) -> list[str]:
    """A stand-in for a paid model: the first word that it recognises decides."""
    asked.extend(texts)
    intent = {word: name for name, words in INTENTS.items() for word in words}
    return [next((intent[w] for w in text.split() if w in intent), "other") for text in texts]


rng = np.random.default_rng(0)
vocabulary = [*FILLER * 3, *INTENTS["card"], *INTENTS["refund"]]
texts = [" ".join(rng.choice(vocabulary, 7)) for _ in range(4000)]
logged, new = texts[:3000], texts[3000:]

model = gw.RoutedClassifier(llm, alpha=0.05).fit(logged, answers=llm(logged))
print(model.certificate_)

asked.clear()
labels = model.predict(new)
print(f"The LLM was called on {len(asked)} of {len(new)} new texts.")
print(f"The labels agree with the LLM's on {np.mean(labels == llm(new)):.1%}.")

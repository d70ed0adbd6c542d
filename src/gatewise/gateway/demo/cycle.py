"""`gatewise gateway --demo`: learning, routing, a cheap model that goes bad, and routing again."""

import random
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from gatewise.gateway.demo.driver import Driver, running
from gatewise.gateway.demo.stand_in import Said, StandIn
from gatewise.gateway.figures import wording
from gatewise.gateway.prices import Price, Usage
from gatewise.gateway.protocols.base import Json

_PRICES = {"stand-in-large": Price(2.5, 10), "stand-in-small": Price(0.15, 0.6)}
_CONFIG = """\
[models.large]
url = "{url}"
model = "stand-in-large"
price = {{ input = 2.5, output = 10 }}

[models.small]
url = "{url}"
model = "stand-in-small"
price = {{ input = 0.15, output = 0.6 }}

[routes.stand-in-large]
reference = "large"
cheap = ["small"]
max_drop = 0.04
judge = "exact"

[learning]
sample = 0.5
audit = 0.05
"""
# Each kind of request, and the chance that the small model gets it wrong.
_TASKS = {
    "Which team should get support ticket {}?": 0.002,
    "Is the tone of review {} friendly?": 0.002,
    "Extract the due date from invoice {}.": 0.005,
    "Find the flaw in the proof of lemma {}.": 0.6,
}


class _Models:
    def __init__(self) -> None:
        self.rng, self.is_broken = random.Random(0), False

    def requests(self, count: int) -> Iterator[Json]:
        for task in self.rng.choices(list(_TASKS), k=count):
            message = {"role": "user", "content": task.format(self.rng.randrange(10**6))}
            yield {"model": "stand-in-large", "messages": [message]}

    def say(self, body: Json) -> Said:
        prompt, usage = body["messages"][0]["content"], Usage(400, 150)
        risk = next(risk for task, risk in _TASKS.items() if task[:8] == prompt[:8])
        is_small = body["model"] == "stand-in-small"
        is_wrong = is_small and self.rng.random() < (0.7 if self.is_broken else risk)
        return Said("wrong" if is_wrong else "right", usage)


async def show(port: int) -> None:
    """Run a real gateway on made-up traffic, and tell what happens."""
    print("The two models are stand-ins on this machine. Their answers and bills are made up.")
    models = _Models()
    with TemporaryDirectory() as folder:
        config = Path(folder, "gateway.toml")
        async with StandIn(models.say, _PRICES).serving() as url:
            config.write_text(_CONFIG.format(url=url))
            async with running(config, port) as gateway:
                print(f"While this runs, the status page is at {gateway.url}", flush=True)
                await _cycle(gateway, models)
                print("", *wording.summary(await gateway.settled()), sep="\n")
    print("\nThose were stand-ins, so the figures say nothing about real models.")


async def _cycle(gateway: Driver, models: _Models) -> None:
    async def until(state: str, news: str) -> None:
        n_sent = 0
        while (await gateway.settled()).routes[0].state != state:
            n_sent += (await gateway.chat(models.requests(50))).total()
        print(f"After {n_sent:,} requests, {news}", flush=True)

    async def route(count: int) -> None:
        share = (await gateway.chat(models.requests(count)))["certified"] / count
        print(f"Of the next {count:,}, the small model answers {share:.0%}.", flush=True)

    print("\n1. The large model answers, and half of the requests are compared.", flush=True)
    await until("routing", "it has a certificate.")
    await route(3000)
    print("\n2. The small model goes bad.", flush=True)
    models.is_broken = True
    await until("alarm", "audits raise the alarm.")
    models.is_broken = False
    await route(100)
    print("\n3. The small model is mended.", flush=True)
    await until("routing", "it has a new certificate.")
    await route(3000)

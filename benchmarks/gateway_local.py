"""The gateway between the official clients and two real local models, such as llama.cpp serves.

It learns on the one-word topics of `banking77`, and then takes all three protocols, whole and
streamed. The prices are made up.
"""

import asyncio
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import anthropic
import cyclopts
import openai

from benchmarks.datasets import read
from benchmarks.harness import print_table
from gatewise.gateway.demo.driver import running
from gatewise.gateway.figures import wording

CONFIG = """
models.large = {{ url = "{large}", model = "large", price = {{ input = 2.5, output = 10 }} }}
models.small = {{ url = "{small}", model = "small", price = {{ input = 0.15, output = 0.6 }} }}
routes.large = {{ reference = "large", cheap = ["small"], max_drop = 0.2, judge = "exact" }}
learning = {{ sample = 1.0, audit = 0.2 }}
"""
EXAMPLES = {
    "My card has not come yet": "card",
    "Why is my transfer pending?": "transfer",
    "What is the exchange rate?": "exchange",
    "I lost my card": "card",
}


def chat(text: str) -> dict:
    messages = []
    for question, topic in EXAMPLES.items():
        messages.append({"role": "user", "content": f"Topic of: {question}"})
        messages.append({"role": "assistant", "content": topic})
    messages.append({"role": "user", "content": f"Topic of: {text}"})
    return {"model": "large", "messages": messages, "max_tokens": 1}


def ask_each_way(url: str, texts: list[str]) -> None:
    ours = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    theirs = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)

    def response(text: str) -> dict:
        asked = [turn | {"type": "message"} for turn in chat(text)["messages"]]
        return {"model": "large", "input": asked, "max_output_tokens": 1, "store": False}

    rows = []
    for name, api, fields in (
        ("Chat Completions", ours.chat.completions, chat),
        ("Responses", ours.responses, response),
        ("Messages", theirs.messages, chat),
    ):
        for streams in (False, True):
            reasons = Counter()
            for text in (texts.pop() for _ in range(10)):
                raw = api.with_raw_response.create(**fields(text), stream=streams)
                assert list(raw.parse())
                reasons[raw.headers["x-gatewise-reason"]] += 1
            rows.append([name, "streamed" if streams else "whole", dict(reasons)])
    print_table(["Protocol", "Reply", "Reasons"], rows)


async def main(data: Path, large: str, small: str, /) -> None:
    """`large` and `small` are base URLs."""
    texts = read(data, "banking77")["text"].sample(1000, seed=0, shuffle=True).to_list()
    with TemporaryDirectory() as folder:
        (config := Path(folder, "gateway.toml")).write_text(CONFIG.format(large=large, small=small))
        async with running(config) as gateway:
            while len(texts) > 650 and (await gateway.settled()).routes[0].state != "routing":
                await gateway.chat(chat(texts.pop()) | {"temperature": 0} for _ in range(50))
            await asyncio.to_thread(ask_each_way, gateway.url, texts)
            print(*wording.summary(await gateway.settled()), sep="\n")
        print(config.with_suffix(".log").read_text())


if __name__ == "__main__":
    cyclopts.run(main)

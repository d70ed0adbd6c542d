"""The exports of LLM tools. Each module turns its tool's records into one record for each call.

A call keeps the tool's own fields, and gains `id`, `model`, `request`, `time`, `error`, `cost`,
`input_tokens` and `output_tokens`, as far as the tool knows them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gatewise.io.logs.exports import langfuse, litellm, openai_batch, otel
from gatewise.io.tables.nested import Record

# The second argument holds the user's names for the models.
Export = Callable[[Iterable[Record], Sequence[str]], Iterator[Record]]

EXPORTS: dict[str, Export] = {
    "litellm": litellm.calls,
    "langfuse": langfuse.calls,
    "otel": otel.calls,
    "openai-batch": openai_batch.calls,
}

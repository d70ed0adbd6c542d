"""The options for a log with a row for each call, which `fit` and `report` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from gatewise.cli.options import flag_group
from gatewise.core.errors import InputError
from gatewise.io.logs import call_layout
from gatewise.runtime.provenance import CallLayout


@dataclass(frozen=True)
class Calls:
    """A log with a row for each call. A dotted path, such as usage.tokens, names a nested field.

    Args:
        format: The tool that exported the log, or calls for any table with a row for each call. The
            log may then be a folder.
        fields: ROLE=FIELD, where a call has its model, id, request_id, time, error, input_tokens or
            output_tokens under another name.
        scores: A second table, or a folder of them, that holds --quality.
        join: The columns of --scores that identify a call, each as COLUMN or COLUMN=FIELD; id if
            left out.
        token_prices: MODEL=INPUT/OUTPUT, in dollars a million tokens. Without it costs are as
            logged, or else looked up.
    """

    format: Literal["calls", "litellm", "langfuse", "otel", "openai-batch"] | None = None
    fields: tuple[str, ...] = ()
    scores: Path | None = None
    join: tuple[str, ...] = ()
    token_prices: tuple[str, ...] = ()

    def layout(self, known: CallLayout | None = None) -> CallLayout | None:
        """Return the layout. What no flag says is as `known`, unless the format is another."""
        fields, join = _pairs(self.fields), _pairs(self.join)
        prices = {model: _prices(both) for model, both in _pairs(self.token_prices).items()}
        if known is None or self.format not in (None, known.format):
            return call_layout(self.format, fields, self.scores, join, prices)
        return call_layout(
            known.format,
            known.fields | fields,
            self.scores or known.scores,
            join or known.join,
            known.token_prices | prices,
        )


CallFlags = Annotated[Calls | None, flag_group("Logs with a row for each call", 0.25, lists=True)]


def _pairs(words: tuple[str, ...]) -> dict[str, str]:
    """Read NAME=VALUE. A name alone is its own value."""
    return {name: value or name for name, _, value in (word.partition("=") for word in words)}


def _prices(text: str) -> tuple[float, float]:
    try:
        for_input, for_output = map(float, text.split("/"))
    except ValueError:
        raise InputError(
            f"--token-prices takes MODEL=INPUT/OUTPUT, such as small=0.15/0.6; got {text!r}."
        ) from None
    return for_input, for_output

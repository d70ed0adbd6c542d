"""The `gatewise` command. Each subcommand parses, calls the library and prints."""

import gc
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import cast

from cyclopts import App, CycloptsError

from gatewise.core.errors import GatewiseError

app = App(
    name="gatewise",
    help="Use the cheap model where it is provably safe, and escalate the rest.",
    result_action="return_value",
)

# Commands are named by path and imported when run, which keeps --help quick.
_COMMANDS = {
    "demo": "Run certified routing on a bundled data set.",
    "compile": "Turn a booster's native file into an exact, fast model.",
    "fit": "Train and certify a cheap model on a table, or a router on a log.",
    "select": "Use another of the levels that were certified together.",
    "predict": "Answer the rows of a table with a fitted model.",
    "label": "Label a table with few calls to an expensive model, under a promise.",
    "report": "Write an HTML report on a router or set predictor, from test rows.",
    "certify": "Certify a threshold from a file of gate scores and outcomes.",
    "sets": "Turn class probabilities into prediction sets and review decisions.",
    "inspect": "Show what a .gw file holds.",
    "gateway": "Route LLM traffic to cheap models, as far as it can certify that by itself.",
    "savings": "Show what a gateway has spent and saved, and what became of the quality.",
    "pairs": "Print a random few of a gateway's judged comparisons, to check the judge.",
    "purge": "Delete the requests and answers that a gateway has stored.",
    "serve": "Serve a .gw file over HTTP, and keep watch on its guarantee.",
    "recalibrate": "Certify a served router again, on the rows audited since its alarm.",
    "backup": "Copy a ledger into one file, also while its server runs.",
}
for _order, (_name, _summary) in enumerate(_COMMANDS.items()):
    app.command(f"gatewise.cli.{_name}:{_name}", name=_name, help=_summary, sort_key=_order)

# Quoted text is the user's own, and is passed over.
_OPTION = re.compile(r"(?<!\w)'[^']*'|`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")
_PYTHON_QUOTES = r"""^[\[(]?['"]|['"],?[\])]?$"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input prints one message and gives exit status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: _say("warning", text)
            status = app(argv, exit_on_error=False, print_error=False)
    except (CycloptsError, GatewiseError, OSError) as error:
        _say("error", error)
        return 2
    return status if isinstance(status, int) else 0


def _say(kind: str, message: object) -> None:
    """Print a message of the library's, with each option that it names written as a flag."""

    def flag(option: re.Match[str]) -> str:
        if option["name"] is None:
            return option[0]
        name, value = f"--{option['name'].replace('_', '-')}", option["value"]
        if value in (None, "True"):
            return name
        if value == "False":
            return f"--no-{name[2:]}"
        return f"{name} {shlex.quote(re.sub(_PYTHON_QUOTES, '', value))}"

    print(f"{kind}: {_OPTION.sub(flag, str(message))}", file=sys.stderr)


def run() -> int:
    """The entry point of a process of its own."""
    # Collecting garbage while the libraries load, and at exit, takes a quarter of a short command.
    gc.set_threshold(100_000)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    return status

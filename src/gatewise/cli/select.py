"""`gatewise select`: choose among the levels that were certified together."""

from pathlib import Path

from gatewise.cli.summary import OptionalOutput
from gatewise.core.certificate import Certificate
from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.runtime.policy import Policy, as_policy


def select(model: Path, level: float, /, *, output: OptionalOutput = None) -> None:
    """Use another of the levels that were certified together.

    Args:
        model: A .gw file that was fitted or certified with a list of levels.
        level: One of those levels. `gatewise inspect` shows what each saves and loses.
        output: The .gw file to write. By default it replaces MODEL.
    """
    kind, stored, _ = gwfile.read(model)
    if not isinstance(stored, Policy | Certificate):
        raise InputError(f"{model} holds a {kind}, not a router or a certificate.")
    chosen = (as_policy(stored) if isinstance(stored, Policy) else stored).select(level)
    gwfile.save(chosen, output or model)
    print(f"Wrote {output or model}.\n{chosen.describe()}")

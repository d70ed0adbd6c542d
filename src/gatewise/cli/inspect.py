"""`gatewise inspect`: show what a .gw file holds."""

from pathlib import Path

import gatewise
from gatewise.cli.summary import Switch, facts, print_json
from gatewise.io import gwfile


def inspect(file: Path, /, *, rules: Switch = False, json: Switch = False) -> None:
    """Show what a .gw file holds.

    Parameters
    ----------
    file
        A .gw file of any kind.
    rules
        Also print the rules of a surrogate that is one tree.
    json
        Print it as JSON.
    """
    stored = gwfile.load(file)
    kind, description = type(stored).__name__, stored.describe()
    if rules:
        description += f"\n\n{gatewise.rules(stored)}"
    if not json:
        print(f"{kind}\n{description}")
        return
    content = {"kind": kind, "description": description}
    if hasattr(stored, "schema_"):
        content["features"] = {column.name: column.kind for column in stored.schema_.columns}
    certificate = getattr(stored, "certificate_", stored)
    print_json(content | (facts(certificate) if hasattr(certificate, "statement") else {}))

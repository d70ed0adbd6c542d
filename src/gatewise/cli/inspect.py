"""`gatewise inspect`: show what a .gw file holds."""

from pathlib import Path
from typing import Any

import gatewise
from gatewise.cli.summary import Switch, facts, print_json
from gatewise.io import gwfile


def inspect(file: Path, /, *, rules: Switch = False, json: Switch = False) -> None:
    """Show what a .gw file holds.

    Args:
        file: A .gw file of any kind.
        rules: Also print the rules of a surrogate that is one tree.
        json: Print it as JSON.
    """
    kind, stored, _ = gwfile.read(file)
    description = stored.describe()
    if rules:
        description += f"\n\n{gatewise.rules(stored)}"
    if not json:
        print(f"{kind}\n{description}")
        return
    content: dict[str, Any] = {"kind": kind, "description": description}
    if isinstance(stored, gatewise.Policy):
        content["features"] = {column.name: column.kind for column in stored.schema.columns}
        content["models"] = {
            model.name: {"price": model.price, "confidence": model.confidence}
            for model in stored.models
        }
        stored = stored.certificate if stored.routes else None
    print_json(content | (facts(stored) if isinstance(stored, gatewise.Certificate) else {}))

"""`gatewise backup`: a whole copy of a ledger."""

from pathlib import Path

from gatewise.serve.backup import back_up


def backup(ledger: Path, destination: Path, /) -> None:
    """Copy a ledger into one file, also while its server runs.

    Args:
        ledger: The SQLite file of a server or a gateway.
        destination: Where to write the copy. A file that is there is replaced.
    """
    back_up(ledger, destination)
    print(f"Wrote {destination}.")

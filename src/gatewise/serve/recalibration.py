"""A new certificate for a served router, from its ledger."""

import sqlite3
from contextlib import closing
from pathlib import Path

from gatewise.core.errors import InputError
from gatewise.runtime.policy import Policy
from gatewise.serve.files import WatchedFile
from gatewise.serve.ledger import Ledger
from gatewise.serve.served_policy import ServedPolicy


def recalibrated(model: Path, ledger_path: Path) -> Policy:
    """Do what `MonitoredRouter.recalibrate` does. The ledger is only read, and may be in use."""
    served = WatchedFile(model).load()
    if not isinstance(served, ServedPolicy):
        raise InputError(f"{model} holds sets or intervals. Only a router is recalibrated.")
    if not ledger_path.is_file():
        raise FileNotFoundError(
            f"There is no ledger {ledger_path}. Name the server's with `ledger`."
        )
    try:
        with closing(Ledger(ledger_path, write=False)) as ledger, ledger.transaction():
            served.model = ledger.find_model(served.checksum) or 0
            if not served.model:
                raise InputError(f"The ledger {ledger_path} has never served this {model}.")
            served.recover(ledger)
    except sqlite3.Error as error:
        raise InputError(f"The ledger {ledger_path} cannot be read: {error}.") from error
    return served.supervisor.recertified()

"""Loading a served file, and noticing when another has taken its place."""

from pathlib import Path

from gatewise.core.errors import InputError
from gatewise.io import gwfile
from gatewise.runtime.policy import Policy
from gatewise.serve.served import ServedFile
from gatewise.serve.served_intervals import ServedIntervals
from gatewise.serve.served_policy import ServedPolicy
from gatewise.serve.served_sets import ServedSets
from gatewise.sets.batch import ConformalSets
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.online import OnlineSets


class WatchedFile:
    """`problem` says why what lies at `path` is not in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        self._seen: tuple[int, ...] | None = None

    def has_changed(self) -> bool:
        """Tell whether the file differs from the one that `load` last tried."""
        return self._version() != self._seen

    def load(self) -> ServedFile:
        """Read the file. Its checksum is of the content, so saving it again changes nothing."""
        self._seen = self._version()
        kind, obj, checksum = gwfile.read(self.path)
        if isinstance(obj, Policy):
            return ServedPolicy(checksum, obj)
        if isinstance(obj, ConformalSets | OnlineSets):
            return ServedSets(checksum, obj)
        if isinstance(obj, ConformalIntervals | OnlineIntervals):
            return ServedIntervals(checksum, obj)
        raise InputError(f"{self.path} holds a {kind}. A server takes a router, sets or intervals.")

    def retry(self) -> None:
        """Count the file as changed, after a failure that was not its fault."""
        self._seen = None

    def _version(self) -> tuple[int, ...]:
        try:
            facts = self.path.stat()
        except OSError:
            return ()
        return facts.st_ino, facts.st_size, facts.st_mtime_ns

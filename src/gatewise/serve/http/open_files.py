"""The limit on open files. Each connection, to a client or an upstream, counts as one."""

import logging
import sys
from contextlib import suppress

# What to ask for, in turn. macOS may refuse the first, whatever its hard limit says.
_WANTED = (65_536, 10_240)
_LOW = 4096


def raise_open_file_limit() -> None:
    """Raise the soft limit as far as the system allows, and warn if that is low."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
                soft = allowed
    if soft != resource.RLIM_INFINITY and soft < _LOW:
        logging.getLogger("gatewise").warning(
            "The limit on open files is %d. A client takes one, and a call to an upstream another. "
            "Raise the hard limit: ulimit -n, LimitNOFILE in systemd, or --ulimit in Docker.",
            soft,
        )

"""Between requests: swapping in new files, and keeping the ledger in bounds."""

import asyncio
from contextlib import suppress
from itertools import count

from gatewise.core.errors import GatewiseError, InputError
from gatewise.serve.files import WatchedFile
from gatewise.serve.messages import HttpError
from gatewise.serve.served import Kind, ServedFile
from gatewise.serve.service import Service, log

INTERVAL = 0.5
_ROUNDS_BETWEEN_PRUNING = 10


class Maintenance:
    def __init__(self, service: Service) -> None:
        self._service, self._swapping = service, asyncio.Lock()

    async def run(self) -> None:
        """Go on until cancelled, whatever fails."""
        for round in count():
            try:
                with suppress(HttpError):  # the service has logged it
                    self._service.probe()
                    await self.swap()
                    if round % _ROUNDS_BETWEEN_PRUNING == 0:
                        for _ in self._service.prune():
                            await asyncio.sleep(0)
            except Exception:
                log.exception("Maintenance failed")
            await asyncio.sleep(INTERVAL)

    async def swap(self) -> None:
        """Load each changed file on the side, and switch between two requests."""
        async with self._swapping:
            for kind, file in self._service.files.items():
                if not file.has_changed():
                    continue
                try:
                    self._service.switch_to(await asyncio.to_thread(_prepare, file, kind))
                except HttpError:
                    file.retry()
                    raise
                except (ValueError, GatewiseError) as error:
                    _report(file, f"{error} The file from before stays in use.")
                except (OSError, ImportError, MemoryError) as error:  # such as too many open files
                    file.retry()
                    cause = str(error).rstrip(".") or "Out of memory"
                    _report(file, f"{cause}. The file from before stays in use meanwhile.")
                else:
                    file.problem = None
                    log.info(
                        "Now serving %s (%s)", file.path, self._service.served[kind].certificate
                    )


def _report(file: WatchedFile, problem: str) -> None:
    if problem != file.problem:
        log.warning("%s", problem)
    file.problem = problem


def _prepare(file: WatchedFile, kind: Kind) -> ServedFile:
    served = file.load()
    if served.kind != kind:
        raise InputError(f"{file.path} now holds {served.kind}, in place of {kind}.")
    served.warm_up()
    return served

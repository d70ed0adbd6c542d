"""The gateway without HTTP: its routes, and the work that goes on between requests."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gatewise.core.certificate import Certificate
from gatewise.core.errors import InputError
from gatewise.gateway import retention
from gatewise.gateway.chat_policy import ChatPolicy
from gatewise.gateway.config import Config, LearningConfig, RouteConfig, toml_key
from gatewise.gateway.gateway_route import GatewayRoute, Shared
from gatewise.gateway.learning.budget import Budget
from gatewise.gateway.learning.comparer import Comparer
from gatewise.gateway.learning.learner import InForce, Learner
from gatewise.gateway.learning.trainer import Incumbent, Job, train
from gatewise.gateway.ledger import Comparison, GatewayLedger
from gatewise.gateway.ledger_thread import LedgerThread
from gatewise.gateway.upstream.client import Upstream
from gatewise.io import gwfile
from gatewise.runtime.policy import as_policy
from gatewise.serve.messages import HttpError
from gatewise.serve.retention import RetentionClock
from gatewise.serve.served_policy import warm_up
from gatewise.serve.service import log

INTERVAL = 0.5


class Gateway:
    """Making one checks all that the file alone does not show: keys, prices and fitted files."""

    def __init__(self, config: Config) -> None:
        self.config = config
        try:
            self._upstreams = {name: Upstream(config.endpoint(name)) for name in config.models}
            files = {name: self._load_file(name) for name in config.routes}
        except InputError as error:
            raise InputError(f"{config.path}: {error}") from None
        self.ledger = GatewayLedger(config.ledger, write=True)
        self._resume(files)
        self.thread = LedgerThread(self.ledger)
        # Without [learning], the text that an earlier run stored goes too.
        self._limits = config.learning or LearningConfig(keep_days=-math.inf)
        budget = Budget(self.thread, self._limits.daily_budget)
        self._comparer = Comparer(config, self.thread, budget, self._upstreams, self._take_verdicts)
        shared = Shared(config, self.thread, budget, self._comparer.wake)
        self.routes = {
            name: GatewayRoute(
                name, [self._upstreams[m] for m in route.models], files[name], shared
            )
            for name, route in config.routes.items()
        }
        self._clock = RetentionClock(self.ledger.value("SELECT max(time) FROM comparisons"))
        self._may_be_ready = {*self._learners()}
        self._version, self._thinned_on = self.ledger.value("PRAGMA data_version"), 0.0

    def route_for(self, model: str | None) -> GatewayRoute | None:
        return None if model is None else self.routes.get(model)

    def upstream_for(self, model: str | None) -> Upstream:
        """Return where a request goes that no route takes. It is never guessed among providers."""
        for upstream in self._upstreams.values():
            if upstream.endpoint.model == model:
                return upstream
        if self.config.passthrough is not None:
            return self._upstreams[self.config.passthrough]
        references = [route.reference for route in self.routes.values()]
        if len({(r.endpoint.url.rstrip("/"), r.endpoint.key) for r in references}) > 1:
            raise HttpError(
                404,
                "No route or model has this name, and the routes use several upstreams. In the "
                "gateway's file, name the model whose upstream takes the rest as passthrough.",
            )
        return references[0]

    async def run(self) -> None:
        """Go on until cancelled, and then close everything."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_repeat(self._maintain))
                if self.config.learning is not None:
                    tasks.create_task(self._comparer.run())
                    tasks.create_task(_repeat(self._attempt))
        finally:
            for upstream in self._upstreams.values():
                await upstream.close()
            self.thread.close()

    def _load_file(self, name: str) -> InForce | None:
        route = self.config.routes[name]
        if route.file is None:
            return None
        try:
            _, stored, checksum = gwfile.read(self.config.path.parent / route.file)
            endpoints = [self._upstreams[model].endpoint for model in route.models]
            policy = ChatPolicy.of_file(as_policy(stored), endpoints, route.also_route)
            _check_promises(policy.policy.certificate, route)
        except (InputError, OSError) as error:
            raise InputError(f"{toml_key('routes', name)}.file: {error}") from None
        warm_up(policy.policy)
        is_certified = policy.policy.certificate.certified
        return InForce(f"file {checksum[:12]}", policy) if is_certified else None

    def _resume(self, files: dict[str, InForce | None]) -> None:
        """Bring the ledger in line with the configuration as it is now."""
        config = self.config
        with self.ledger.transaction():
            self.ledger.resume({n: config.setup_of(n) for n in config.routes if config.learning})
            self.ledger.rows("DELETE FROM files")
            for name, file in files.items():
                if file is not None:
                    statement = file.policy.policy.certificate.statement
                    values = name, file.certificate, f"From {config.routes[name].file}: {statement}"
                    self.ledger.rows("INSERT INTO files VALUES (?, ?, ?)", *values)

    def _learners(self) -> list[Learner]:
        return [learner for route in self.routes.values() for learner in route.learners.values()]

    def _take_verdicts(self, row: Comparison) -> None:
        learner = self.routes[row.route].learners[row.app]
        if row.served is not None and (verdict := row.outcomes[row.served].degradation) is not None:
            learner.learn(row.id, verdict)
        self._may_be_ready.add(learner)

    async def _attempt(self) -> None:
        """Run the attempts whose comparisons are in, one at a time."""
        for learner in self._learners():
            if learner not in self._may_be_ready or self.thread.problem:
                continue
            self._may_be_ready.discard(learner)
            schedule = learner.schedule
            if (attempt := await self.thread.run(schedule.start)) is None:
                continue
            self._may_be_ready.add(learner)
            incumbent = None if (held := learner.in_force) is None else Incumbent.of(held.policy)
            result = await train(Job(self.config, schedule.route, schedule.app, attempt, incumbent))
            await self.thread.run(learner.conclude, attempt, *result)

    async def _maintain(self) -> None:
        await self.thread.maintain()
        await self.thread.run(self._store_alarms)
        await self.thread.run(self._prune)

    def _store_alarms(self) -> None:
        for learner in self._learners():
            learner.store_alarm()

    def _prune(self) -> None:
        """Apply the limits on text. A monitor must not wait for a comparison that is gone."""
        limits = self._limits
        version, self._version = self._version, self.ledger.value("PRAGMA data_version")
        has_dropped = retention.prune(self.ledger, limits, now := self._clock.now())
        if self._thinned_on != now // 86_400:
            has_dropped |= retention.thin_backlog(self.ledger, limits, now)
            self._thinned_on = now // 86_400
        if has_dropped or version != self._version:  # which `gatewise purge` changes
            for learner in self._learners():
                learner.restore(rewatch=True)
                self._may_be_ready.add(learner)


def _check_promises(certificate: Certificate, route: RouteConfig) -> None:
    """Refuse a file that promises less than its route states, or what no judge can watch."""
    promised = certificate.levels | {"delta": certificate.delta}
    stated = {"alpha": route.alpha, "max_drop": route.max_drop, "delta": route.delta}
    if others := promised.keys() - stated.keys():
        raise InputError(f"A judge's verdicts cannot keep watch on {', '.join(others)}.")
    for name, level in stated.items():
        if level is not None and promised.get(name, math.inf) > level:
            raise InputError(f"The route has {name} = {level:g}, and the file only {promised}.")


async def _repeat(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            with suppress(HttpError):  # the ledger's thread has logged it
                await work()
        except Exception:
            log.exception("Background work failed")
        await asyncio.sleep(INTERVAL)

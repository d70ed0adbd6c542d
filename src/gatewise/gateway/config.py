"""The gateway's TOML file. docs/gateway.md explains each key."""

import hashlib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.gateway.prices import Dollars, Price, listed_price
from gatewise.gateway.protocols.base import ProtocolName
from gatewise.gateway.upstream.endpoint import ChatKind, Confidence, Endpoint, KeyHeader
from gatewise.io.encoding import read_text
from gatewise.serve.settings import secret

EXACT, FEEDBACK = "exact", "feedback"
CHEAP_TIMEOUT, TIMEOUT = 60.0, 600.0

Share = Annotated[float, Meta(ge=0, le=1)]
Level = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Name = Annotated[str, Meta(min_length=1)]
T = TypeVar("T")


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    model: Name
    key_env: Name | None = None
    key_header: KeyHeader | None = None
    price: Price | None = None
    timeout: Positive | None = None
    protocols: tuple[ProtocolName, ...] = ()
    confidence: Confidence | None = None
    max_output: Annotated[int, Meta(ge=16)] = Endpoint.max_output
    logged_as: Name | None = None


class RouteConfig(Struct, frozen=True, forbid_unknown_fields=True):
    reference: Name
    cheap: Annotated[tuple[Name, ...], Meta(min_length=1)]
    max_drop: Level | None = None
    alpha: Level | None = None
    delta: Level = 0.1
    judge: Name | None = None
    rubric: str = ""
    file: Name | None = None
    also_route: tuple[ChatKind, ...] = ()

    @property
    def models(self) -> tuple[str, ...]:
        return *self.cheap, self.reference

    @property
    def levels(self) -> dict[str, float]:
        """The promises, by the names that the estimators give them."""
        asked = {"alpha": self.alpha, "max_drop": self.max_drop}
        return {name: level for name, level in asked.items() if level} or {"max_drop": 0.01}


class LearningConfig(Struct, frozen=True, forbid_unknown_fields=True):
    sample: Share = 0.2
    audit: Share = 0.02
    daily_budget: Dollars = 5.0
    keep_days: Positive = 30.0
    keep_bytes: Annotated[int, Meta(ge=1)] = 10_000_000_000
    max_wait: Positive = 86_400.0
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 8


class _File(Struct, forbid_unknown_fields=True):
    models: dict[str, Any]
    routes: Annotated[dict[str, Any], Meta(min_length=1)]
    learning: LearningConfig | None = None
    ledger: Name | None = None
    passthrough: Name | None = None


@dataclass(frozen=True)
class Config:
    """A checked file. Reading it needs no key; `endpoint` does."""

    path: Path
    models: dict[str, ModelConfig]
    routes: dict[str, RouteConfig]
    learning: LearningConfig | None
    ledger: Path
    passthrough: str | None

    def endpoint(self, name: str) -> Endpoint:
        """Return a model's settings with its key, its price and its time-out."""
        model, setting = self.models[name], f"{toml_key('models', name)}.{{}}"
        key = secret(model.key_env) if model.key_env else ""
        if model.key_env and not key:
            raise InputError(f"{setting.format('key_env')} names a variable that is not set.")
        is_cheap = any(name in route.cheap for route in self.routes.values())
        is_dear = any(name in (route.reference, route.judge) for route in self.routes.values())
        price = model.price or (listed_price(model.model) if is_cheap or is_dear else None)
        if price is None and (is_cheap or is_dear):
            raise InputError(
                f"{setting.format('price')} is needed, as none is listed for {model.model!r}. "
                "Write dollars a million tokens, as in price = { input = 2.5, output = 10 }."
            )
        timeout = model.timeout or (CHEAP_TIMEOUT if is_cheap and not is_dear else TIMEOUT)
        given: dict[str, Any] = msgspec.structs.asdict(model)
        given.update(price=price, timeout=timeout, key=key)
        del given["key_env"]
        return Endpoint(name, setting, **given)

    def setup_of(self, name: str) -> str:
        """Hash all that a route's verdicts depend on. They count only while it stays the same."""
        route = self.routes[name]
        used = [self.models[n] for n in (*route.models, route.judge) if n in self.models]
        served = [(model.url.rstrip("/"), model.model, model.confidence) for model in used]
        return _digest(route.models, route.judge, route.rubric, served)

    def terms_of(self, name: str) -> str:
        """Hash all that a route's certificates depend on."""
        return _digest(self.setup_of(name), self.routes[name].levels, self.routes[name].delta)


def read_config(path: Path) -> Config:
    """Read the file, or say which key is wrong and why."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        file = _convert(tomllib.loads(read_text(path)), _File, "")
        config = Config(
            path,
            {n: _convert(t, ModelConfig, toml_key("models", n)) for n, t in file.models.items()},
            {n: _convert(t, RouteConfig, toml_key("routes", n)) for n, t in file.routes.items()},
            file.learning,
            path.parent / file.ledger if file.ledger else path.with_suffix(".ledger"),
            file.passthrough,
        )
        _check_names(config)
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    return config


def _convert(table: Any, kind: type[T], key: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "'").partition(" - at '$")
        where = (key + place.removesuffix("'")).lstrip(".") or "the top level"
        if "unknown field" in cause and not place:
            cause += f". The keys are {', '.join(kind.__struct_fields__)}"  # type: ignore[attr-defined]
            if key and any(isinstance(v, dict) and k != "price" for k, v in table.items()):
                cause += '. A name with a dot needs quotes, as in [routes."gpt-4.1"]'
        raise InputError(f"{where}: {cause.removeprefix('Object ')}.") from None


def _check_names(config: Config) -> None:
    def check(key: str, name: str | None, *others: str) -> None:
        if name is not None and name not in (allowed := [*config.models, *others]):
            raise InputError(f"{key} must be one of {listed(allowed, 20)}; got {name!r}.")

    for reserved in {EXACT, FEEDBACK} & config.models.keys():
        raise InputError(f"models.{reserved} has the name of a kind of judge. Choose another.")
    check("passthrough", config.passthrough)
    for name, route in config.routes.items():
        key = toml_key("routes", name)
        check(f"{key}.reference", route.reference)
        check(f"{key}.judge", route.judge, EXACT, FEEDBACK)
        for cheap in route.cheap:
            check(f"Each of {key}.cheap", cheap)
        if len({*route.models}) < len(route.models):
            raise InputError(f"{key}.cheap must name each model once, and not the reference.")
        if config.learning is not None and route.judge is None:
            raise InputError(f'{key}.judge is needed to learn: a model, "exact" or "feedback".')
        if route.rubric and route.judge not in config.models:
            raise InputError(f"{key}.rubric is for a judge that is a model.")
        if route.also_route and route.file is None:
            raise InputError(f"{key}.also_route is for a route that starts from a file.")


def toml_key(table: str, name: str) -> str:
    """Spell a key as TOML does, and with no braces, so that it can be a template."""
    is_bare = re.fullmatch(r"[\w-]+", name, re.ASCII)
    return f"{table}.{name}" if is_bare else f'{table}."{re.sub("[{}]", "?", name)}"'


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]

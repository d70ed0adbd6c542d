"""Use the cheap model where it is provably safe, and escalate the rest."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gatewise.io.gwfile import load, save
    from gatewise.routing.estimators import RoutedClassifier, RoutedRegressor
    from gatewise.routing.router import Router
    from gatewise.sets.batch import ConformalSets
    from gatewise.sets.online import OnlineSets
    from gatewise.sets.review import ReviewBudget
    from gatewise.stats import metrics
    from gatewise.stats.certificate import Certificate, certify

__all__ = [
    "Certificate",
    "ConformalSets",
    "OnlineSets",
    "ReviewBudget",
    "RoutedClassifier",
    "RoutedRegressor",
    "Router",
    "certify",
    "load",
    "metrics",
    "save",
]

# Each name is imported on first use, so that `import gatewise` loads no heavy library.
_HOMES = {
    "Certificate": "stats.certificate",
    "ConformalSets": "sets.batch",
    "OnlineSets": "sets.online",
    "ReviewBudget": "sets.review",
    "RoutedClassifier": "routing.estimators",
    "RoutedRegressor": "routing.estimators",
    "Router": "routing.router",
    "certify": "stats.certificate",
    "load": "io.gwfile",
    "metrics": "stats.metrics",
    "save": "io.gwfile",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gatewise' has no attribute {name!r}")
    home = import_module(f"gatewise.{_HOMES[name]}")
    value = globals()[name] = home if _HOMES[name].endswith(f".{name}") else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return __all__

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
    from gatewise.stats.groups import GroupCertificates, certify_groups
    from gatewise.stats.recalibration import recalibrate

__all__ = [
    "Certificate",
    "ConformalSets",
    "GroupCertificates",
    "OnlineSets",
    "ReviewBudget",
    "RoutedClassifier",
    "RoutedRegressor",
    "Router",
    "certify",
    "certify_groups",
    "load",
    "metrics",
    "recalibrate",
    "save",
]

# Each name is imported on first use, so that `import gatewise` loads no heavy library.
_HOMES = {
    "Certificate": "stats.certificate",
    "ConformalSets": "sets.batch",
    "GroupCertificates": "stats.groups",
    "OnlineSets": "sets.online",
    "ReviewBudget": "sets.review",
    "RoutedClassifier": "routing.estimators",
    "RoutedRegressor": "routing.estimators",
    "Router": "routing.router",
    "certify": "stats.certificate",
    "certify_groups": "stats.groups",
    "load": "io.gwfile",
    "metrics": "stats.metrics",
    "recalibrate": "stats.recalibration",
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

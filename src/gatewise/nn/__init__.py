"""The trust-gated state-space model, as a PyTorch module and as a scikit-learn estimator."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        'gatewise.nn needs PyTorch. In your clone of gatewise, run: pip install ".[nn]"',
        name="torch",
    )

from gatewise.nn.classifier import SequenceClassifier
from gatewise.nn.faults import FAULTS, add_fault
from gatewise.nn.model import GATES, TRUST_SOURCES, Output, State, TrustGatedSSM
from gatewise.nn.stream import Stream
from gatewise.nn.tent import Tent, TentClassifier

__all__ = [
    "FAULTS",
    "GATES",
    "TRUST_SOURCES",
    "Output",
    "SequenceClassifier",
    "State",
    "Stream",
    "Tent",
    "TentClassifier",
    "TrustGatedSSM",
    "add_fault",
]

"""The routed regressor and classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gatewise.core.labels import class_array
from gatewise.routing.routed import RoutedModel
from gatewise.training.calibration import Request


class RoutedRegressor(RegressorMixin, RoutedModel):  # type: ignore[misc]
    """Answers with a cheap surrogate where that is certified, and with the reference elsewhere.

    With probability at least 1 − `delta` it keeps its promises, provided that new rows and
    calibration rows are independent draws from one distribution. With none given, the mean error
    grows by at most 2% (`max_error_growth=0.02`); a `tolerance` or `loss` alone means `alpha=0.1`.

    A step before it in a pipeline is fitted on the calibration rows too, so one that reads the
    labels, such as feature selection, voids that.

    Args:
        reference: The expensive model: an estimator, trained or not; a torch module, an ONNX
            session or a callable; or the name of a column of X that holds its answers. None is a
            large random forest.
        tolerance: By how much the surrogate's loss on a row may exceed the reference's, for the
            row to be safe.
        surrogate: "boosted", "tree" (readable), "linear" or "kernel", distilled from the reference;
            "early_exit", a tree reference's own first trees; "cart", a tree on the labels; or a
            model of your own, of any kind. For a compiled reference, "auto" is the cheapest of an
            early exit, a boosted model and that reference alone. For any other it is boosted on
            tables, linear on words, and kernel on embeddings.
        loss: A function of (y_true, y_predicted) with one value a row. None is the absolute error.
        gate_reads_surrogate: If False, the gate decides from the input alone.
        synthetic_budget: On how many synthetic rows the reference may be called. None is up to
            120,000 for a model known to run on this machine, and 0 for any other.

    The other arguments are those of `Router`.

    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> X, y = make_friedman1(1500, n_features=5, random_state=0)
    >>> model = RoutedRegressor(RandomForestRegressor(), tolerance=1.0, synthetic_budget=9000)
    >>> bool(model.fit(X, y).certificate_.routed_share > 0.9)
    True
    """

    _kind, _task_kind = "RoutedRegressor", "regression"


@dataclass(eq=False, repr=False, kw_only=True)
class RoutedClassifier(ClassifierMixin, RoutedModel):  # type: ignore[misc]
    """Labels with a cheap surrogate where that is certified, and with the reference elsewhere.

    With no promise given, accuracy falls by at most one point (`max_drop=0.01`); a `tolerance` or a
    `loss` alone means `alpha=0.1`. The guarantee and the arguments are those of `RoutedRegressor`,
    and the default loss is 0/1. A function or network may return labels, or probabilities or logits
    in the order of the sorted labels.

    Args:
        guard_proba: If True, the default, `predict_proba` is kept from getting noticeably worse
            than the reference's. False may use the surrogate on more rows.
    """

    guard_proba: bool = True

    _kind, _task_kind = "RoutedClassifier", "classification"

    @property
    def classes_(self) -> Any:
        """The classes, or a list with each target's."""
        task = self.policy_.task
        classes = task.as_given(class_array(task.classes))
        return classes if task.n_targets == 1 else [np.unique(labels) for labels in classes.T]

    def predict_proba(self, X: Any) -> Any:
        """Return (rows, classes) from whichever model answers each row; a list for several targets.

        The certificate is about the labels. The surrogate's probabilities are tempered where they
        would be worse than the reference's, and not used where they still are. With a surrogate of
        your own, some routed rows may thus have the reference's, whose top class can differ.
        After an early exit they come from all trees, and so take longer than `predict`.
        """
        return self.policy_.predict_proba(X)

    def _request(self) -> Request:
        return super()._request()._replace(guard_proba=self.guard_proba)

"""What the estimators of this package share. It needs no scikit-learn."""

from functools import partial
from inspect import signature
from typing import Any, Generic, TypeVar

from gatewise.core.errors import InputError

Learned = TypeVar("Learned")


class Estimator(Generic[Learned]):
    """Keeps each constructor argument under its own name, and has `to_state` and `from_state`."""

    _learned: Learned | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, as `sklearn.base.clone` expects."""
        return {name: getattr(self, name) for name in signature(type(self)).parameters}

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """Copy through the stored state, since neither a lock nor a view of an array pickles."""
        if self._learned is None:
            return partial(self.__class__, **self.get_params()), ()
        return self.from_state, (self.to_state(),), self.get_params()

    def _fitted(self) -> Learned:
        if self._learned is None:
            name = type(self).__name__
            raise InputError(f"This {name} is not calibrated yet. Call fit first.")
        return self._learned

"""The one way in which functions are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` with Numba: cached on disk, free of the GIL, with its type hints kept."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """Compile a helper into each kernel that calls it, which spares the call in a hot loop."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))

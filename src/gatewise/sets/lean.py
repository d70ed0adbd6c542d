"""Compiling for work that takes nanoseconds, where Numba's own bookkeeping would cost the most."""

from collections.abc import Callable
from typing import Any, cast

import numba

from gatewise.runtime.jit import Function


def lean(function: Function) -> Function:
    """Compile a kernel that creates no array, and so need not count references to those it gets."""
    options: dict[str, Any] = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


def entry_point(function: Any, *examples: object) -> Callable[..., Any]:
    """Return a kernel's machine code for arguments like `examples`, to call without type checks.

    Each array must then have its example's dtype and number of dimensions, and be contiguous.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return cast(Callable[..., Any], function)
    return cast(Callable[..., Any], function.compile(tuple(map(numba.typeof, examples))))

"""How inner loops are compiled: once, cached on disk, and free of Python's lock."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` compiled by Numba on first use, with fast arithmetic and NumPy's division by zero."""
    jit = partial(njit, nogil=True, fastmath=True, error_model="numpy")
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # Numba finds no folder to write to: neither the installation nor the user's cache.
        return jit()(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` compiled into each `compiled` function that calls it."""
    return njit(fastmath=True, error_model="numpy", inline="always")(function)

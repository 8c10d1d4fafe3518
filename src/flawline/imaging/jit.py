"""How inner loops are compiled: once, cached on disk, and free of Python's lock."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    return njit(cache=True, nogil=True, fastmath=True, error_model="numpy")(function)


def inlined(function: Function) -> Function:
    return njit(fastmath=True, error_model="numpy", inline="always")(function)

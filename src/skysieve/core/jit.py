"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba

# Everything in fastmath but the promise that no value is NaN or infinite: NaN marks bad data.
_FAST = {"nsz", "arcp", "contract", "afn", "reassoc"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL, for `thread_map`."""
    compiler = partial(numba.njit, function, nogil=True, fastmath=_FAST, error_model="numpy")
    try:
        return cast(Function, compiler(cache=True))
    except RuntimeError:  # no folder for a cache can be written, as in a container
        return cast(Function, compiler())

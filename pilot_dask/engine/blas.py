"""Dask supplies the threads; a BLAS that starts its own would oversubscribe the cores."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


def limit_blas(threads: int) -> AbstractContextManager[Any]:
    """Takes effect at once. Used as a context, it ends with that."""
    return _thread_pools(len(sys.modules)).limit(limits=threads, user_api="blas")


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()

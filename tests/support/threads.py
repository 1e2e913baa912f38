"""Tools run in parallel only for a caller with no thread-local state, and earlier tests may have left some."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor


def in_new_thread(function):
    @functools.wraps(function)
    def run(*args, **kwargs):
        gc.collect()
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *args, **kwargs).result()

    return run

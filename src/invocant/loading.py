"""Imports that are put off until they are needed."""

import gc
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def load(module: str) -> ModuleType:
    """Import a module of ours with the collector paused: imports make no garbage, and the search for it is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(f"invocant.{module}")
    finally:
        if was_enabled:
            gc.enable()

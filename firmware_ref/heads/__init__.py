"""Heads: what turns the last layer's output into a task's result. Each has a module here."""

import importlib
import pkgutil


def import_all() -> None:
    """Defining a head is what lets model files name it."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")

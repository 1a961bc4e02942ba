"""What each kind of model learns, and how it is scored and shown. See `task.Task`."""

from __future__ import annotations

import importlib
from functools import cache
from typing import TYPE_CHECKING

from firmware_ref import EdgeLstmError

if TYPE_CHECKING:
    from edge_lstm.tasks.task import Task

# Each is a folder here, whose module `task` defines `TASK`.
TASKS = ("forecast", "anomaly", "classify", "regress")


@cache
def task_named(name: str) -> Task:
    if name not in TASKS:
        raise EdgeLstmError(f"no task is called {name!r}; choose from {', '.join(TASKS)}")
    task: Task = importlib.import_module(f"{__name__}.{name}.task").TASK
    return task

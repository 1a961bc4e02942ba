"""What each kind of model learns, and how it is scored and shown. See `task.Task`."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from firmware_ref import EdgeLstmError

if TYPE_CHECKING:
    from edge_lstm.tasks.streaming import Streaming
    from edge_lstm.tasks.task import Task

# Each is a folder here, in which `task` defines `TASK` and `streaming` defines `STREAMING`.
TASKS = ("forecast", "anomaly", "classify", "regress")


def task_named(name: str) -> Task:
    task: Task = _module(name, "task").TASK
    return task


def streaming_for(task: str) -> Streaming:
    streaming: Streaming = _module(task, "streaming").STREAMING
    return streaming


def _module(task: str, name: str) -> ModuleType:
    if task not in TASKS:
        raise EdgeLstmError(f"no task is called {task!r}; choose from {', '.join(TASKS)}")
    return importlib.import_module(f"{__name__}.{task}.{name}")

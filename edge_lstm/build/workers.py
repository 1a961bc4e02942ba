"""Where training runs: in this process, on the local cores, or on a Dask cluster."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any, TypeVar

from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError

Tag = TypeVar("Tag")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class _Inline(Executor):
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = Future[Any]()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:  # a pool would hand it over in the same way
            future.set_exception(error)
        return future


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int

    def run(
        self, work: Iterable[tuple[Tag, Callable[[], Any]]]
    ) -> Iterator[tuple[Tag, Future[Any]]]:
        """Takes the next piece of work only when a worker is free, so it can depend on results."""
        running: dict[Future[Any], Tag] = {}

        def finished() -> Iterator[tuple[Tag, Future[Any]]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future

        for tag, call in work:
            running[self.executor.submit(call)] = tag
            if len(running) >= self.count:
                yield from finished()
        while running:
            yield from finished()


INLINE = Workers(_Inline(), 1)


def _exit_with_parent(pipe: Any) -> None:
    """Runs in each worker. Nothing is sent on the pipe, which closes however the parent ends."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            pipe.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def open_workers(count: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """Data and models travel inside the tasks, so a cluster needs no shared disk."""
    if scheduler:
        distributed = optional_module("distributed", "--scheduler", "'dask[distributed]'")
        try:
            client = distributed.Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise EdgeLstmError(f"cannot reach a Dask scheduler at {scheduler}") from error
        with client:
            yield Workers(client.get_executor(pure=False), count or max(len(client.nthreads()), 1))
    elif count == 1:
        yield INLINE
    else:
        loky = optional_module("loky", "training in parallel")
        count = count or loky.cpu_count()
        workers_end, parents_end = Pipe(duplex=False)
        with workers_end, parents_end:
            pool = loky.ProcessPoolExecutor(
                count, initializer=_exit_with_parent, initargs=(workers_end,), env=_ONE_THREAD
            )
            try:
                yield Workers(pool, count)
            finally:
                pool.shutdown(kill_workers=True)

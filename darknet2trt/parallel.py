"""Core counting, and two-thread execution of code that releases the GIL, as NumPy's does."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TypeVar

Task = TypeVar("Task")
Item = TypeVar("Item")


def get_allowed_core_count() -> int | None:
    """Return the number of cores in this process's CPU affinity mask, or None if it is unavailable.

    `os.cpu_count` returns the whole machine's count instead.
    """
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def get_core_count() -> int:
    """Return the number of cores that this process may use or, if unknown, the machine's count."""
    return get_allowed_core_count() or os.cpu_count() or 1


def run_with_worker(
    function: Callable[[Task], object], tasks: Iterable[Task], worker: Executor | None
) -> None:
    """Call `function` on each item of `tasks`, using the calling thread and `worker`.

    Both consume one iterator, so the call does not block if `worker` is busy.
    """
    task_iterator = iter(list(tasks))

    def process_tasks() -> None:
        for task in task_iterator:
            function(task)

    future = None
    with suppress(RuntimeError):  # `submit` raises it after the main thread has exited
        future = worker.submit(process_tasks) if worker else None
    process_tasks()
    if future and not future.cancel():
        future.result()


def parallel_for(function: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Call `function` on each item of `tasks`, using the calling thread and one new thread."""
    with ThreadPoolExecutor(1) as worker:
        run_with_worker(function, tasks, worker)


def iter_in_background(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Yield `items`, which are not None. A new thread computes each while the previous one is used.

    Closing this generator waits for the item in progress, and then closes `items`.
    """
    with closing(items), ThreadPoolExecutor(1) as worker:
        future = worker.submit(next, items, None)
        while (item := future.result()) is not None:
            future = worker.submit(next, items, None)
            yield item

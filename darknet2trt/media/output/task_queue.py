"""Tracks a writer's background tasks, with bounds on their count and the memory of their frames."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from darknet2trt.media.prefetch import MAX_PREFETCH_BYTES, WORKER_COUNT

ResultT = TypeVar("ResultT")


class TaskQueue(Generic[ResultT]):
    """Passes the result of each task to `handle_result`, in order and on the caller's thread."""

    def __init__(self, handle_result: Callable[[ResultT], None] = lambda _: None) -> None:
        self._handle_result = handle_result
        self._tasks: deque[tuple[Future[ResultT], int]] = deque()

    def add_task(self, task: Future[ResultT], frame_bytes: int) -> None:
        """Add `task`, and block while the queue is full. Raises the error of an earlier task."""
        self._tasks.append((task, frame_bytes))
        while self._tasks and (self._is_full() or self._tasks[0][0].done()):
            self._wait_for_oldest_task()

    def wait_for_all_tasks(self) -> None:
        while self._tasks:
            self._wait_for_oldest_task()

    def _is_full(self) -> bool:
        pending_bytes = sum(frame_bytes for _, frame_bytes in self._tasks)
        return len(self._tasks) > 2 * WORKER_COUNT or pending_bytes > MAX_PREFETCH_BYTES

    def _wait_for_oldest_task(self) -> None:
        task, _ = self._tasks.popleft()
        self._handle_result(task.result())

"""An ordered parallel map, with bounds on the count and memory of prefetched results."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from darknet2trt.errors import MachineError
from darknet2trt.parallel import get_core_count

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

WORKER_COUNT = min(get_core_count(), 16)
MAX_PREFETCH_BYTES = 512_000_000

_reserve_callback: ContextVar[Callable[[int], None] | None] = ContextVar(
    "reserve_callback", default=None
)


def prefetch_map(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], worker_count: int = WORKER_COUNT
) -> Generator[ResultT, None, None]:
    """Yield `function(item)` for each of `items` in order, computed on `worker_count` threads.

    Unlike `Executor.map`, this consumes `items` lazily. With more than one worker, a call that uses
    `reserve_memory` may be aborted at that point and restarted later.
    """
    queue = _PrefetchQueue(function, worker_count)
    try:
        for item in items:
            queue.add_item(item)
            if len(queue.tasks) > 2 * worker_count:
                yield queue.pop_result()
        while queue.tasks:
            yield queue.pop_result()
    finally:
        queue.executor.shutdown(cancel_futures=True)


def reserve_memory(size_bytes: int) -> None:
    """Reserve `size_bytes` of `MAX_PREFETCH_BYTES`. Call this before a large allocation.

    The reservations of one call add up. It has no effect outside a `prefetch_map` worker.
    """
    if callback := _reserve_callback.get():
        callback(size_bytes)


class _MemoryBudgetExceeded(BaseException):
    """Defers a task. Blocking instead would hang interpreter exit if the queue is abandoned."""


@dataclass(eq=False)
class _Task(Generic[ItemT, ResultT]):
    item: ItemT
    future: Future[ResultT] = field(init=False)
    size_bytes: int = 0
    has_reservation: bool = False


class _PrefetchQueue(Generic[ItemT, ResultT]):
    def __init__(self, function: Callable[[ItemT], ResultT], worker_count: int) -> None:
        self.tasks: deque[_Task[ItemT, ResultT]] = deque()
        self.executor = ThreadPoolExecutor(worker_count)
        self._function = function
        self._can_defer = worker_count > 1  # tasks of a single worker may depend on execution order
        self._lock = threading.Lock()

    def add_item(self, item: ItemT) -> None:
        task: _Task[ItemT, ResultT] = _Task(item)
        with self._lock:
            self.tasks.append(task)
        self._submit_task(task)

    def pop_result(self) -> ResultT:
        while isinstance(self.tasks[0].future.exception(), _MemoryBudgetExceeded):
            self._resume_deferred_tasks()
        with self._lock:
            first_task = self.tasks.popleft()
        self._resume_deferred_tasks()
        return first_task.future.result()

    def _submit_task(self, task: _Task[ItemT, ResultT]) -> None:
        try:
            task.future = self.executor.submit(self._run_task, task)
        except RuntimeError as error:
            cause = f"cannot start a thread: {error}"
            raise MachineError(cause, "free some memory, or raise the thread limit") from None

    def _run_task(self, task: _Task[ItemT, ResultT]) -> ResultT:
        total_bytes = 0

        def reserve_or_defer(size_bytes: int) -> None:
            nonlocal total_bytes
            total_bytes += size_bytes
            with self._lock:
                if total_bytes > task.size_bytes:  # a restarted task already has its reservation
                    task.size_bytes, task.has_reservation = total_bytes, False
                if not self._try_reserve_memory(task):
                    raise _MemoryBudgetExceeded

        token = _reserve_callback.set(reserve_or_defer if self._can_defer else None)
        try:
            return self._function(task.item)
        except _MemoryBudgetExceeded as deferral:
            raise deferral.with_traceback(None) from None  # frees what the call has allocated
        finally:
            # Since Python 3.14 a Thread references its context, so a stale value forms a cycle.
            _reserve_callback.reset(token)

    def _resume_deferred_tasks(self) -> None:
        with self._lock:
            deferred_tasks = [
                task for task in self.tasks if task.size_bytes and not task.has_reservation
            ]
            resumed_tasks = [task for task in deferred_tasks if self._try_reserve_memory(task)]
        for task in resumed_tasks:
            self._submit_task(task)

    def _try_reserve_memory(self, task: _Task[ItemT, ResultT]) -> bool:
        """Return True if `task` has a reservation. The oldest task always gets a reservation."""
        if not task.has_reservation:
            reserved_bytes = sum(
                queued_task.size_bytes for queued_task in self.tasks if queued_task.has_reservation
            )
            task.has_reservation = (
                task is self.tasks[0] or reserved_bytes + task.size_bytes <= MAX_PREFETCH_BYTES
            )
        return task.has_reservation

"""Copies rows of arrays on several threads, since one core is slower than the GPU upload."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet2trt.parallel import get_core_count

_MAX_THREAD_COUNT = min(get_core_count(), 8)
_MIN_CHUNK_BYTES = 512 * 1024
"""Waking a thread takes about as long as copying this number of bytes."""


class RowCopy(NamedTuple):
    """The assignment `destination[:] = source[row_indices]`, where None selects every row."""

    destination: NDArray[np.uint8]
    source: NDArray[np.uint8]
    row_indices: NDArray[np.intp] | None = None

    def run(self) -> None:
        """Copy on the calling thread. NumPy releases the GIL meanwhile."""
        destination, source, row_indices = self
        if row_indices is None:
            destination[...] = source
        elif source.flags.c_contiguous:
            source.take(row_indices, 0, destination, "clip")  # the default mode copies twice
        else:  # `take` would first copy all of `source`
            destination[...] = source[row_indices]

    def split(self, chunk_count: int) -> list["RowCopy"]:
        """Return at most `chunk_count` copies of similar size, which together equal this one."""
        destination, source, row_indices = self
        step = -(-len(destination) // chunk_count)
        slices = [slice(start, start + step) for start in range(0, len(destination), step)]
        if row_indices is None:
            return [RowCopy(destination[rows], source[rows]) for rows in slices]
        return [RowCopy(destination[rows], source, row_indices[rows]) for rows in slices]


# Each job is the chunks of one call, and the queue for their errors. An Executor's futures would
# cost as much time as the threads save on a 720p frame.
_jobs: SimpleQueue[tuple[deque[RowCopy], SimpleQueue[Exception | None]]] = SimpleQueue()


def run_copies(copies: Sequence[RowCopy]) -> None:
    """Run `copies` on a number of threads that suits their size, and block until they finish."""
    size_bytes = sum(copy.destination.size for copy in copies)
    thread_count = min(size_bytes // _MIN_CHUNK_BYTES, _MAX_THREAD_COUNT)
    if thread_count < 2:
        for copy in copies:
            copy.run()
        return
    chunks_per_copy = -(-thread_count // len(copies))
    chunks = deque(chunk for copy in copies for chunk in copy.split(chunks_per_copy))
    chunk_count = len(chunks)
    completions: SimpleQueue[Exception | None] = SimpleQueue()
    for _ in range(min(thread_count - 1, _start_workers())):
        _jobs.put((chunks, completions))
    # Busy workers add no delay. The caller runs only its own chunks, so that a KeyboardInterrupt
    # cannot leave another thread's copy incomplete.
    _run_chunks(chunks, completions)
    for error in [completions.get() for _ in range(chunk_count)]:
        if error:
            raise error


def _run_chunks(chunks: deque[RowCopy], completions: SimpleQueue[Exception | None]) -> None:
    with suppress(IndexError):  # `chunks` is empty
        while chunk := chunks.popleft():
            try:
                chunk.run()
            except Exception as error:
                completions.put(error)
            else:
                completions.put(None)


def _run_worker() -> None:
    while True:
        _run_chunks(*_jobs.get())


@cache
def _start_workers() -> int:
    """Start the worker threads, and return their count."""
    worker_count = 0
    with suppress(RuntimeError):  # the process is at its thread limit, or is exiting
        while worker_count < _MAX_THREAD_COUNT - 1:
            threading.Thread(target=_run_worker, name="darknet2trt-copy", daemon=True).start()
            worker_count += 1
    return worker_count

import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from darknet2trt.runtime import parallel_copy

GUARD_BYTES = 64


@pytest.fixture(autouse=True)
def eight_chunk_limit(monkeypatch):
    monkeypatch.setattr(parallel_copy, "_MAX_THREAD_COUNT", 8)


def assert_copies_exactly(row_count, row_indices=None, column_count=1001, copy_count=1):
    sources = np.random.default_rng(row_count).integers(1, 256, (copy_count, row_count, 1001), "u1")
    sources = sources[:, :, :column_count]
    expected = sources if row_indices is None else sources[:, row_indices]
    buffer = np.zeros(expected.size + 2 * GUARD_BYTES, np.uint8)
    destinations = buffer[GUARD_BYTES:-GUARD_BYTES].reshape(expected.shape)
    parallel_copy.run_copies(
        [
            parallel_copy.RowCopy(destination, source, row_indices)
            for destination, source in zip(destinations, sources, strict=True)
        ]
    )
    assert np.array_equal(buffer, np.pad(expected.ravel(), GUARD_BYTES))


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("row_count", [1, 1047, 1048, 7001])
def test_run_copies_writes_only_the_destination(row_count, copy_count):
    assert_copies_exactly(row_count, copy_count=copy_count)


@pytest.mark.parametrize("column_count", [1001, 900], ids=["contiguous", "cropped"])
def test_run_copies_selects_rows(column_count):
    assert_copies_exactly(5000, np.arange(3000) * 5 // 3, column_count)


def test_run_copies_is_thread_safe():
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(assert_copies_exactly, range(3000, 3060)))


def test_run_copies_completes_without_workers(monkeypatch):
    """A forked process inherits no worker threads."""
    monkeypatch.setattr(parallel_copy, "_start_workers", lambda: 7)
    monkeypatch.setattr(parallel_copy, "_jobs", SimpleQueue())
    assert_copies_exactly(5001)


def test_run_copies_runs_only_its_own_chunks_and_raises_their_errors(monkeypatch):
    monkeypatch.setattr(parallel_copy, "_MAX_THREAD_COUNT", 2)
    monkeypatch.setattr(parallel_copy, "_start_workers", lambda: 0)
    is_copying, may_finish, thread_ids = threading.Event(), threading.Event(), []

    class BlockingArray(np.ndarray):
        def __setitem__(self, index, value):
            thread_ids.append(threading.get_ident())
            if not is_copying.is_set():
                is_copying.set()
                may_finish.wait(30)

    source = np.zeros((2, 2**20), np.uint8)
    blocking_copy = parallel_copy.RowCopy(source.copy().view(BlockingArray), source)
    thread = threading.Thread(target=parallel_copy.run_copies, args=([blocking_copy],))
    thread.start()
    try:
        assert is_copying.wait(30)
        with pytest.raises(ValueError, match="broadcast"):
            parallel_copy.run_copies([parallel_copy.RowCopy(source.copy(), source[:, :5])])
    finally:
        may_finish.set()
        thread.join()
    assert thread_ids == [thread.ident] * 2

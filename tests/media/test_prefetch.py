import subprocess
import sys
import threading

import PIL.Image
import pytest

from darknet2trt.media import prefetch
from darknet2trt.media.image import reader
from darknet2trt.media.prefetch import MAX_PREFETCH_BYTES, prefetch_map, reserve_memory
from tests.model_fixtures import ROOT


def measure_peak_result_count(function, items):
    """Return the peak number of results in memory, including the one that the consumer holds."""
    completed_items, result_counts = [], []

    def record_completion(item):
        function(item)
        completed_items.append(item)
        return item

    results = []
    for result in prefetch_map(record_completion, items, worker_count=8):
        threading.Event().wait(0.002)  # let the workers prefetch up to their limit
        result_counts.append(len(completed_items) - len(results))
        results.append(result)
    assert results == items
    assert len(completed_items) == len(items)
    return max(result_counts)


def test_prefetch_map_bounds_memory_of_large_results():
    assert measure_peak_result_count(reserve_memory, [2 * MAX_PREFETCH_BYTES] * 30) <= 2
    assert measure_peak_result_count(reserve_memory, [MAX_PREFETCH_BYTES // 3] * 30) <= 5


def test_reserve_memory_adds_up_within_task():
    def reserve_each(sizes):
        for size_bytes in sizes:
            reserve_memory(size_bytes)

    assert measure_peak_result_count(reserve_each, [[1, MAX_PREFETCH_BYTES // 2, 1]] * 30) <= 3


def test_prefetch_map_resumes_concurrency_after_large_results():
    barrier = threading.Barrier(4, timeout=30)

    def reserve_memory_and_wait(size_bytes):
        reserve_memory(size_bytes)
        return size_bytes > 1 or barrier.wait() >= 0

    assert all(
        prefetch_map(
            reserve_memory_and_wait, [2 * MAX_PREFETCH_BYTES] * 3 + [1] * 8, worker_count=8
        )
    )


def test_read_image_reserves_memory(tmp_path, monkeypatch):
    PIL.Image.new("RGB", (100, 100)).save(tmp_path / "a.png")
    monkeypatch.setattr(prefetch, "MAX_PREFETCH_BYTES", 40_000)
    assert measure_peak_result_count(reader.read_image, [tmp_path / "a.png"] * 30) <= 3


def test_prefetch_map_raises_error_in_item_order():
    results = prefetch_map(lambda divisor: 6 // divisor, [3, 2, 0, 1])
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_abandoned_prefetch_map_does_not_block_exit():
    script = (
        "from darknet2trt.media.prefetch import prefetch_map, reserve_memory\n"
        "results = prefetch_map(reserve_memory, [10**10] * 50, worker_count=4)\n"
        "next(results)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=120)


SINGLE_CORE_SCRIPT = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from darknet2trt.media.prefetch import WORKER_COUNT
print(WORKER_COUNT)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs os.sched_setaffinity")
def test_worker_count_follows_cpu_affinity():
    assert subprocess.check_output([sys.executable, "-c", SINGLE_CORE_SCRIPT], cwd=ROOT) == b"1\n"

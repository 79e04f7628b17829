import subprocess
import sys
import threading

import pytest

from darknet2trt.parallel import iter_in_background, parallel_for
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

DETECT_AFTER_MAIN_THREAD_SCRIPT = """
import sys, threading, darknet2trt

def run_detector():
    threading.main_thread().join()
    print(len(darknet2trt.Detector(sys.argv[1])(darknet2trt.read_image(sys.argv[2]))))

threading.Thread(target=run_detector).start()
"""


def test_parallel_for_runs_each_task_once():
    processed_items = []
    parallel_for(processed_items.append, range(100_000))
    assert sorted(processed_items) == list(range(100_000))


def test_parallel_for_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        parallel_for(lambda divisor: 1 / divisor, range(-1000, 1000))


def test_iter_in_background_reads_one_item_ahead_on_another_thread():
    producer_threads = []
    items = iter_in_background(
        producer_threads.append(threading.current_thread()) or index for index in range(9)
    )
    assert (next(items), next(items)) == (0, 1)
    items.close()
    assert len(producer_threads) == 3
    assert threading.current_thread() not in producer_threads


def test_detector_runs_after_main_thread_exits():
    command = sys.executable, "-c", DETECT_AFTER_MAIN_THREAD_SCRIPT, SHAPES_CFG, SHAPES_IMAGE
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (process.stdout, process.stderr) == ("6\n", "")

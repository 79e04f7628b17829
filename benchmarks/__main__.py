"""Run benchmark groups and print a table of results. The exit status is 1 if a target is missed."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import (
    cpp,
    cpu,
    decoding,
    evaluation,
    gpu,
    host,
    images,
    opencv,
    results,
    triton,
    validation,
)
from benchmarks.workload import Workload
from darknet2trt.engine.cuda import get_device_count, get_device_info
from darknet2trt.parallel import get_core_count

CPU_GROUPS = {
    "startup": cpu.benchmark_startup,
    "build": cpu.benchmark_build,
    "opencv": opencv.benchmark_opencv,
    "opencv_others": opencv.benchmark_opencv_secondary_models,
    "busy": opencv.benchmark_cpu_contention,
    "reference": cpu.benchmark_reference,
    "growth": cpu.benchmark_scaling,
    "annotations": evaluation.benchmark_annotation_reading,
    "cpp": cpp.benchmark_cpp_postprocessing,
    "triton": triton.benchmark_triton,
    "images": images.benchmark_jpeg_decoding,
    "host": host.benchmark_host,
    "calibration": images.benchmark_calibration,
    "validation": validation.benchmark_validation,
}
DECODING_GROUPS = {
    "decoding": decoding.benchmark_decoding,
    "decoding_accuracy": decoding.benchmark_decoding_accuracy,
}
GPU_GROUPS = {
    "latency": gpu.benchmark_latency,
    "throughput": gpu.benchmark_throughput,
    "jpegs": gpu.benchmark_jpeg_directory,
    "engines": gpu.benchmark_engines,
    "kernels": gpu.benchmark_kernels,
    "others": gpu.benchmark_secondary_workloads,
    **DECODING_GROUPS,
    "rewrites": gpu.benchmark_rewrites,
}
GROUPS = CPU_GROUPS | GPU_GROUPS


def find_missing_requirement(group_name: str) -> str | None:
    """Return a description of a missing requirement of the group `group_name`, or None."""
    if group_name in GPU_GROUPS and not get_device_count():
        return "a GPU"
    return decoding.find_missing_requirement() if group_name in DECODING_GROUPS else None


def get_default_groups() -> list[str]:
    """Return the groups that this machine can run, except `rewrites`, which is slow."""
    return [name for name in GROUPS if name != "rewrites" and not find_missing_requirement(name)]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--seconds", type=float, default=2, help="the duration of a measurement")
    parser.add_argument("--plot", type=Path, help="also save a bar chart of the margins")
    parser.add_argument("--model", help="restrict the GPU groups to one model, such as yolov4")
    parser.add_argument(
        "--rehearse", action="store_true", help="run the GPU groups on a tiny network"
    )
    arguments = parser.parse_args()
    workload = Workload(arguments.model, arguments.rehearse)
    for group_name in arguments.groups:
        if group_name not in GROUPS:
            parser.error(f"GROUP must be one of {', '.join(GROUPS)}, got {group_name}")
        if requirement := find_missing_requirement(group_name):
            parser.error(f"the group {group_name} needs {requirement}")

    gpu_name = get_device_info(0)[0] if get_device_count() else "no GPU"
    print(f"{get_core_count()} CPU cores, {gpu_name}\n")
    print(results.TABLE_HEADER)
    rows = []
    for group_name in arguments.groups or get_default_groups():
        run_group = GROUPS[group_name]
        if group_name in GPU_GROUPS:
            run_group = partial(run_group, workload=workload)
        with tempfile.TemporaryDirectory() as directory:
            for row in run_group(Path(directory), arguments.seconds):
                print(row, flush=True)
                rows.append(row)
    if arguments.plot:
        results.save_plot(rows, arguments.plot)
    return int(any(row.margin and row.margin < 1 for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""The steps, in priority order. Each is sized to take under 8 minutes on 16 cores."""

import os
from dataclasses import dataclass
from pathlib import Path

Command = list[str]
"""The arguments for the Python interpreter."""

_MAX_WORKER_COUNT = 8
_PHOTO_MODEL = "yolo-fastest-1.1"

# A model's rewrites take up to 14 builds, so each model gets a step.
_BUNDLED_MODELS = ("yolov4", "yolov4-tiny", "yolov5s", "yolov2", "yolov3")
_PUBLISHED_MODELS = ("yolov7", "yolo-fastest-1.1", "resnet50")

_DECODING_GROUPS = ("decoding", "decoding_accuracy")
_REQUIRED_MODULES = {
    "jpegs": ("simplejpeg",),
    **dict.fromkeys(_DECODING_GROUPS, ("nvidia.nvimgcodec", "av", "simplejpeg")),
}

_TRAINED_TESTS = ["tests/test_trained_models.py"]
_RUNTIME_TESTS = ["tests/runtime", "tests/engine"]
_LAYER_TESTS = ["tests/test_golden.py", "tests/compiler", "tests/model"]
_PLUGIN_TESTS = ["tests/plugins"]
_SANITIZER_KEYWORD, _PYCUDA_KEYWORD = "compute_sanitizer", "pycuda"


@dataclass(frozen=True)
class Step:
    """A named list of commands. It is skipped if its data or a required module is missing."""

    name: str
    commands: list[Command]
    needs_test_data: bool = False
    required_modules: tuple[str, ...] = ()


def create_steps(output_directory: Path, is_smoke_test: bool) -> list[Step]:
    """Return all steps. Their output files are written under `output_directory`."""
    data_directory = Path(os.environ.get("DARKNET2TRT_TEST_DATA", ""), "darknet")
    shapes_cfg_path = Path("configs/shapes.cfg")
    photo_cfg_path = data_directory / "models" / _PHOTO_MODEL / "model.cfg"
    duration_seconds = "0.01" if is_smoke_test else "2"
    return [
        Step(
            "demo",
            _create_detection_commands(
                shapes_cfg_path,
                shapes_cfg_path.with_suffix(".jpg"),
                output_directory / "demo",
                duration_seconds,
            ),
            required_modules=("simplejpeg",),
        ),
        Step(
            "photo",
            _create_detection_commands(
                photo_cfg_path,
                data_directory / "golden/dog_stb.png",
                output_directory / "photo",
                duration_seconds,
            ),
            needs_test_data=True,
        ),
        *_create_test_steps(is_smoke_test),
        *_create_benchmark_steps(duration_seconds, is_smoke_test),
    ]


def _create_detection_commands(
    cfg_path: Path, image_path: Path, output_directory: Path, duration_seconds: str
) -> list[Command]:
    engine_path = str(output_directory / "model.engine")
    return [
        ["-m", "darknet2trt", "build", str(cfg_path), "-o", engine_path],
        ["-m", "darknet2trt", "run", engine_path, str(image_path), "--save", str(output_directory)],
        [
            "-m",
            "darknet2trt",
            "bench",
            engine_path,
            "--image",
            str(image_path),
            "--seconds",
            duration_seconds,
        ],
    ]


def _create_test_steps(is_smoke_test: bool) -> list[Step]:
    """Return the pytest steps. Every `gpu` test is in exactly one of them."""
    worker_count = 0 if is_smoke_test else min(_MAX_WORKER_COUNT, (os.cpu_count() or 1) // 2)

    def create_test_step(
        name: str,
        paths: list[str],
        keywords: str = f"not {_SANITIZER_KEYWORD} and not {_PYCUDA_KEYWORD}",
        markers: str = "gpu and not exclusive_gpu",
        worker_count: int = worker_count,
    ) -> Step:
        command = ["-m", "pytest", "-q", "--tb=short", "-m", markers, "-k", keywords, *paths]
        command += ["--numprocesses", str(worker_count), "--skip-missing-packages"]
        if is_smoke_test:
            command += ["--first=1"]
        return Step(name, [command], needs_test_data=paths == _TRAINED_TESTS)

    assigned_paths = [*_TRAINED_TESTS, *_RUNTIME_TESTS, *_LAYER_TESTS, *_PLUGIN_TESTS]
    ignore_options = [f"--ignore={path}" for path in assigned_paths]
    return [
        create_test_step("trained", _TRAINED_TESTS),
        create_test_step("runtime", _RUNTIME_TESTS),
        create_test_step("layers", _LAYER_TESTS),
        create_test_step("commands", ["tests", "benchmarks/tests", *ignore_options]),
        create_test_step("memory", ["tests"], markers="gpu and exclusive_gpu", worker_count=0),
        create_test_step("sanitizer", ["tests"], keywords=_SANITIZER_KEYWORD, markers="gpu"),
        create_test_step("plugin", _PLUGIN_TESTS, worker_count=0),  # one test measures bandwidth
        create_test_step("pycuda", ["tests"], keywords=_PYCUDA_KEYWORD, markers="gpu"),
    ]


def _create_benchmark_steps(duration_seconds: str, is_smoke_test: bool) -> list[Step]:
    def create_benchmark_step(group_name: str, model_name: str | None = None) -> Step:
        command = ["-m", "benchmarks", group_name, "--seconds", duration_seconds]
        if model_name:
            command += ["--model", model_name]
        if is_smoke_test:
            command += ["--rehearse"]
        step_name = f"{group_name}-{model_name}" if model_name else group_name
        return Step(
            step_name,
            [command],
            needs_test_data=model_name in _PUBLISHED_MODELS or group_name in _DECODING_GROUPS,
            required_modules=_REQUIRED_MODULES.get(group_name, ()),
        )

    model_names = [*_BUNDLED_MODELS, *_PUBLISHED_MODELS]
    if is_smoke_test:
        model_names = model_names[
            :1
        ]  # a smoke test replaces every model with the same tiny network
    return [
        *([] if is_smoke_test else [create_benchmark_step("validation")]),  # it has no short form
        *map(create_benchmark_step, ("latency", "throughput", "jpegs", "kernels")),
        *(create_benchmark_step("engines", model_name) for model_name in model_names),
        create_benchmark_step("others"),
        *map(create_benchmark_step, _DECODING_GROUPS),
        *(create_benchmark_step("rewrites", model_name) for model_name in model_names),
    ]

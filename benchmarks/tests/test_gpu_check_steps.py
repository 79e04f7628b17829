"""`make gpu-check` runs every benchmark that needs a GPU."""

from pathlib import Path

from benchmarks import gpu as gpu_benchmarks
from benchmarks.__main__ import GPU_GROUPS
from tools.gpu_check.steps import create_steps

COMMANDS = [command for step in create_steps(Path("out"), False) for command in step.commands]


def test_steps_cover_every_benchmark_model():
    model_names = [
        *gpu_benchmarks.ENGINE_TARGETS,
        *(Path(cfg_path).stem for cfg_path in gpu_benchmarks.PUBLISHED_ENGINE_TARGETS),
    ]
    for group_name in ("engines", "rewrites"):
        assert sorted(command[-1] for command in COMMANDS if group_name in command) == sorted(
            model_names
        )


def test_steps_cover_every_gpu_benchmark_group():
    group_names = {command[2] for command in COMMANDS if command[1] == "benchmarks"}
    assert group_names == {*GPU_GROUPS, "validation"}

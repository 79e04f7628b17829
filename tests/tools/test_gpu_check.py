import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.model_fixtures import ROOT
from tools.gpu_check.runner import StepStatus, run_step
from tools.gpu_check.steps import Step, create_steps

COMMANDS = [command for step in create_steps(Path("out"), False) for command in step.commands]


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def read_statuses(output_directory):
    rows = re.findall(
        r"^\| ([a-z][\w.-]+) \| (.*?) \|", (output_directory / "report.md").read_text(), re.M
    )
    return dict(rows)


def test_report_merges_separate_runs_and_names_fake_cuda(fake_cuda, tmp_path, monkeypatch):
    monkeypatch.delenv("DARKNET2TRT_TEST_DATA", raising=False)
    arguments = "-m", "tools.gpu_check", "--rehearse", "--out", tmp_path
    assert fake_cuda(*arguments, "plugin", "demo", "--timeout", 0).status == 1
    assert read_statuses(tmp_path)["demo"] == "TIMED OUT"

    result = fake_cuda(*arguments, "photo", "layers", "engines-yolov4")
    assert (result.status, "It is not a GPU run" in result.out) == (0, True)
    assert {name: text for name, text in read_statuses(tmp_path).items() if text != "not run"} == {
        "demo": "TIMED OUT",
        "photo": "skipped",
        "layers": "passed",
        "plugin": "TIMED OUT",
        "engines-yolov4": "passed",
    }
    report = (tmp_path / "report.md").read_text()
    for text in ("It is not a GPU run", "a smoke test", "tensorrt", "| Engine alone, shapes-160"):
        assert text in report

    fake_cuda(*arguments, "photo", name="Another GPU")
    assert read_statuses(tmp_path)["layers"] == "not run"


@pytest.mark.slow
def test_smoke_test_passes_every_step(fake_cuda, tmp_path):
    result = fake_cuda("-m", "tools.gpu_check", "--rehearse", "--out", tmp_path)
    assert result.status == 0, (tmp_path / "report.md").read_text()
    assert {"passed"} <= set(read_statuses(tmp_path).values()) <= {"passed", "skipped"}


def test_gpu_check_exits_with_3_without_gpu(fake_cuda, tmp_path):
    result = fake_cuda("-m", "tools.gpu_check", "--out", tmp_path, gpus=0)
    assert (result.status, result.err.startswith("Nothing was checked")) == (3, True)
    assert not list(tmp_path.iterdir())


def test_gpu_check_imports_only_standard_library():
    assert run_python("-I", "-S", "-c", "import numpy").returncode == 1
    assert run_python("-S", "-m", "tools.gpu_check", "--list").stdout.split()[:2] == [
        "demo",
        "photo",
    ]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("print('2 passed, 1 skipped in 0.1s')", StepStatus.PASSED),
        ("print('3 skipped, 9 deselected in 0.1s')", StepStatus.SKIPPED),
        ("print('| a | NO |'); exit(1)", StepStatus.MISSED),
        ("print('| a | NO |'); 1 / 0", StepStatus.FAILED),
        ("import os; os.abort()", StepStatus.FAILED),
    ],
)
def test_run_step_derives_status_from_output(program, expected, tmp_path):
    assert run_step(Step("a", [["-c", program]]), tmp_path / "log", 60).status is expected


def test_run_step_terminates_children_on_timeout(tmp_path):
    os.mkfifo(fifo_path := tmp_path / "pipe")
    read_descriptor = os.open(fifo_path, os.O_RDONLY | os.O_NONBLOCK)
    program = f"import os; os.system('echo started >{fifo_path}; exec sleep 600 >{fifo_path}')"
    assert (
        run_step(Step("a", [["-S", "-c", program]]), tmp_path / "log", 5).status
        is StepStatus.TIMED_OUT
    )
    os.set_blocking(read_descriptor, True)
    with os.fdopen(read_descriptor) as file:
        assert file.read() == "started\n"  # EOF arrives only after the writer has exited


def test_steps_contain_each_gpu_test_once():
    def collect_tests(command):
        collection_output = run_python(*command, "--collect-only", "--numprocesses", "0").stdout
        return [line for line in collection_output.splitlines() if "::" in line]

    step_tests = [
        test for command in COMMANDS if "pytest" in command for test in collect_tests(command)
    ]
    all_tests = collect_tests(["-m", "pytest", "-q", "-m", "gpu"])
    assert len(all_tests) > 500
    assert Counter(step_tests) == Counter(all_tests)


def test_pytest_steps_skip_missing_packages():
    assert {
        "--skip-missing-packages" in command for command in COMMANDS if "pytest" in command
    } == {True}


@pytest.mark.parametrize("name", ["decoding", "decoding_accuracy"])
@pytest.mark.parametrize(
    ("data_directory", "requirement"), [("", "DARKNET2TRT_TEST_DATA"), ("data", "nvimgcodec")]
)
def test_decoding_step_is_skipped_without_requirement(
    name, data_directory, requirement, tmp_path, monkeypatch
):
    monkeypatch.setenv("DARKNET2TRT_TEST_DATA", data_directory)
    monkeypatch.delitem(sys.modules, "nvidia.nvimgcodec", raising=False)
    monkeypatch.setitem(sys.modules, "nvidia", None)
    (step,) = (step for step in create_steps(tmp_path, True) if step.name == name)
    result = run_step(step, tmp_path / "log", 60)
    assert (result.status, requirement in result.detail) == (StepStatus.SKIPPED, True)

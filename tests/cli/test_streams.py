"""The CLI handles standard streams that are closed, broken pipes, or on a full disk."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_fixtures import ROOT

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")

COMMANDS = ["inspect configs/shapes.cfg", "run configs/shapes.cfg configs/shapes.jpg", "--help"]


def run_cli_in_shell(command, unbuffered, **stream_arguments):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    if unbuffered:
        environment["PYTHONUNBUFFERED"] = "1"
    command_line = f"{shlex.quote(sys.executable)} -m darknet2trt {command}"
    process = subprocess.run(
        command_line,
        shell=True,
        cwd=ROOT,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        **stream_arguments,
    )
    assert not any(word in process.stderr for word in ("Traceback", "Exception", "Error"))
    return process


@pytest.mark.parametrize("unbuffered", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_broken_pipe_exits_without_message(command, unbuffered):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = run_cli_in_shell(command, unbuffered, stdout=write_fd)
    os.close(write_fd)
    assert (process.returncode, "error" in process.stderr) == (1, False)


@pytest.mark.parametrize("unbuffered", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_full_disk_prints_one_error(command, unbuffered):
    process = run_cli_in_shell(f"{command} >/dev/full", unbuffered)
    assert (process.returncode, process.stderr.count("No space left on device")) == (3, 1)


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_do_not_corrupt_output_files(redirection, tmp_path):
    results_path = tmp_path / "results.jsonl"
    assert (
        run_cli_in_shell(f"{COMMANDS[1]} --json {results_path} {redirection}", False).returncode
        == 0
    )
    assert results_path.read_text().startswith('{"source"')
    assert results_path.read_text().count("\n") == 1


@pytest.mark.parametrize("unbuffered", [False, True])
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&0"], ids=["full", "broken pipe"])
def test_command_continues_when_stderr_is_unwritable(redirection, unbuffered):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    stream_arguments = {"stdin": write_fd, "stdout": subprocess.PIPE}
    process = run_cli_in_shell(
        f"{COMMANDS[1]} --json - {redirection}", unbuffered, **stream_arguments
    )
    failed_process = run_cli_in_shell(
        f"inspect missing.cfg {redirection}", unbuffered, **stream_arguments
    )
    os.close(write_fd)
    assert (process.returncode, process.stdout[:9], failed_process.returncode) == (
        0,
        '{"source"',
        2,
    )

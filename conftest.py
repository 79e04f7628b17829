import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from darknet2trt.cli import main
from darknet2trt.engine import cuda
from tests import fake_cuda

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.assertions", "tests.runners", "tests.model_fixtures")


SLOW_TIMEOUT_SECONDS = 3600

# A GPU host often has no network, and most `gpu` tests need none of these modules.
OPTIONAL_MODULES = ("av", "faster_coco_eval", "ray", "simplejpeg", "supervision")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "real_gpu(reason): a `gpu` test that the fake CUDA driver cannot run"
    )
    config.addinivalue_line(
        "markers", "exclusive_gpu: a `gpu` test that needs exclusive use of the GPU"
    )


def pytest_addoption(parser):
    parser.addoption("--first", type=int, help="run only this many of the selected tests")
    parser.addoption(
        "--skip-missing-packages",
        action="store_true",
        help=f"skip a test that fails on a missing module: {', '.join(OPTIONAL_MODULES)}",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items[:] = items[: config.getoption("first")]
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(SLOW_TIMEOUT_SECONDS))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cuda.get_device_count():
        pytest.skip("needs an NVIDIA GPU, or the fake CUDA driver: `make test-fake-cuda`")
    if (marker := item.get_closest_marker("real_gpu")) and fake_cuda.is_active():
        pytest.skip(f"needs a real GPU: {marker.args[0]}")
    is_gpu_shared = "PYTEST_XDIST_WORKER" in os.environ and not fake_cuda.is_active()
    if item.get_closest_marker("exclusive_gpu") and is_gpu_shared:
        pytest.skip("reads the whole GPU's memory, so it must run alone: pass `-n 0`")


def skip_if_module_is_missing(report, config):
    """With --skip-missing-packages, report a failure on a missing optional module as a skip."""
    if not (report.failed and config.getoption("skip_missing_packages")):
        return report
    for module_name in OPTIONAL_MODULES:
        error_texts = (
            f"No module named '{module_name}'",
            f"pip install {module_name.replace('_', '-')}",
        )
        if any(text in report.longreprtext for text in error_texts) and not find_spec(module_name):
            report.outcome = "skipped"
            report.longrepr = (report.fspath, 0, f"needs {module_name}, which is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_if_module_is_missing((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_if_module_is_missing((yield), item.config)


def pytest_terminal_summary(terminalreporter):
    if fake_cuda.is_active():
        terminalreporter.write_line(fake_cuda.NOTICE, yellow=True)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def without_gpu():
    if cuda.get_device_count():
        pytest.skip("needs a machine without a GPU")


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli():
    """A function that runs the CLI in this process. An unhandled exception fails the test."""

    def run_cli(*arguments):
        with (
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as exit_info,
        ):
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code, stdout.getvalue(), stderr.getvalue())

    return run_cli


@pytest.fixture(scope="session")
def fake_cuda_home(tmp_path_factory):
    if not fake_cuda.can_run():
        pytest.skip("needs Linux and g++")
    return tmp_path_factory.mktemp("fake-cuda")


@pytest.fixture(name="fake_cuda")
def fake_cuda_runner(fake_cuda_home, tmp_path_factory):
    """A function that runs Python with the given arguments on the fake CUDA driver.

    Only engines built on that driver can run on it. A keyword such as `capability=75` sets
    FAKE_CUDA_CAPABILITY. The driver's violation log must be empty or, if `expected_violation` is
    given, must contain that text.
    """

    def run_python(*arguments, expected_violation=None, **driver_settings):
        log_path = tmp_path_factory.mktemp("fake-cuda") / "violations"
        log_path.touch()
        environment_variables = fake_cuda.get_environment(fake_cuda_home, log_path)
        environment_variables |= {
            f"FAKE_CUDA_{name.upper()}": str(value) for name, value in driver_settings.items()
        }
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(
            command, env=os.environ | environment_variables, capture_output=True, text=True
        )
        violations = log_path.read_text()
        assert expected_violation in violations if expected_violation else not violations, (
            violations + process.stderr
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run_python

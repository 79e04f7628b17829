"""The Makefile's choice of Python, and the pytest configuration."""

import re
import shutil
import subprocess
import sys
import warnings
from textwrap import dedent

import pytest

from tests.model_fixtures import ROOT

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PYTHON_NAME = f"python{PYTHON_VERSION}"


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path.parent


@pytest.fixture
def make_venv(tmp_path):
    """A function that runs make's rule for `tmp_path/venv`.

    PATH has only the given directories and a directory that contains `cat`.
    """
    if not (make_path := shutil.which("make")):
        pytest.skip("needs make")
    (tools_directory := tmp_path / "tools").mkdir()
    (tools_directory / "cat").symlink_to(shutil.which("cat"))

    def run_make(*directories):
        command = [make_path, f"VENV={tmp_path}/venv", f"{tmp_path}/venv/pyvenv.cfg"]
        environment = {"PATH": ":".join(map(str, [*directories, tools_directory]))}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    return run_make


@pytest.fixture
def python_directory(tmp_path):
    """A directory with a wrapper for this Python. It omits pip, which takes seconds to install."""
    body = f'exec "{sys.executable}" "$@" --without-pip'
    return write_script(tmp_path / "my python" / PYTHON_NAME, body)


@pytest.fixture
def shim_directory(tmp_path):
    return write_script(tmp_path / "shims" / PYTHON_NAME, "echo 'pyenv: not found' >&2; exit 127")


def test_make_skips_broken_python_shim(make_venv, shim_directory, python_directory, tmp_path):
    process = make_venv(shim_directory, python_directory)
    assert (process.returncode, process.stderr) == (0, "")
    assert (tmp_path / "venv/bin/python").exists()


def test_make_prints_one_line_hint_without_python(make_venv, shim_directory):
    process = make_venv(shim_directory)
    (line,) = process.stderr.splitlines()
    assert process.returncode != 0
    assert f"uv python install {PYTHON_VERSION}" in line


@pytest.mark.parametrize(
    ("minor_version", "is_kept"), [(9, False), (10, True), (14, True), (15, False), (None, False)]
)
def test_make_replaces_only_unusable_venv(
    minor_version, is_kept, make_venv, python_directory, tmp_path
):
    (venv_directory := tmp_path / "venv").mkdir()
    for file_name in "pyvenv.cfg", "installed":
        (venv_directory / file_name).touch()
    if minor_version:
        patch_code = (
            f"import sys; sys.version_info = type('Version', (), dict(minor={minor_version}))"
        )
        write_script(
            venv_directory / "bin/python", f'exec "{sys.executable}" -c "{patch_code}; $2"'
        )
    assert make_venv(python_directory).returncode == 0
    assert (venv_directory / "installed").exists() == is_kept


def test_requires_python_ends_at_pinned_version():
    upper_bound_match = re.search(
        r'requires-python = ".*<3\.(\d+)"', (ROOT / "pyproject.toml").read_text()
    )
    assert f"3.{int(upper_bound_match[1]) - 1}" == PYTHON_VERSION


@pytest.fixture
def run_pytest(tmp_path):
    """A function that runs `source` as a test module, with the project's pytest configuration."""

    def run_module(source, *pytest_arguments):
        (path := tmp_path / "test_sample.py").write_text(dedent(source))
        command = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", "-p", "conftest"]
        command += ["-p", "no:cacheprovider", *pytest_arguments, path]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    return run_module


@pytest.mark.parametrize(
    ("options", "expected"), [([], " 1 failed in"), (["--skip-missing-packages"], " 1 skipped in")]
)
def test_missing_package_is_skipped_only_with_flag(options, expected, run_pytest):
    source = """
        import sys

        def test_import():
            sys.modules["av"] = None  # find_spec then reports it as missing
            raise ModuleNotFoundError("No module named 'av'")
    """
    assert expected in run_pytest(source, *options)


def test_pytest_sets_timeout_for_every_test(run_pytest):
    source = """
        import signal
        import pytest

        @pytest.mark.parametrize("expected", [600, pytest.param(3600, marks=pytest.mark.slow)])
        def test_timer(expected):
            assert expected - 60 < signal.getitimer(signal.ITIMER_REAL)[0] <= expected
    """
    assert " 2 passed in" in run_pytest(source, "-m", "")


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning, UserWarning])
def test_pytest_treats_package_warning_as_error(category):
    with pytest.raises(category):
        warnings.warn_explicit(
            "deprecated", category, "video.py", 1, "darknet2trt.media.video.decoder"
        )

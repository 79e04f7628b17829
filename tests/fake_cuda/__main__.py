"""Runs a command on the fake CUDA driver, and fails if it logs a violation.

python -m tests.fake_cuda COMMAND [ARGUMENT...]
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import fake_cuda


def main(command):
    if not fake_cuda.can_run():
        sys.exit("the fake CUDA driver needs Linux and g++")
    with tempfile.TemporaryDirectory(prefix="fake-cuda-") as temporary_directory:
        log_path = Path(temporary_directory, "violations.log")
        log_path.touch()
        environment_overrides = fake_cuda.get_environment(
            os.environ.get("FAKE_CUDA_HOME", temporary_directory), log_path
        )
        exit_status = subprocess.call(command, env=os.environ | environment_overrides)
        violation_counts = Counter(log_path.read_text().splitlines())
    for message, occurrence_count in violation_counts.items():
        print(f"Violation ({occurrence_count}x): {message}", file=sys.stderr)
    print(fake_cuda.NOTICE, file=sys.stderr)
    return 1 if violation_counts and not exit_status else exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)

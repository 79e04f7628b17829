"""Starts the real `tritonserver` that `.ci/triton` installs, on loopback only."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

SERVER_VARIABLE = "DARKNET2TRT_TEST_TRITON"
"""The environment variable that names the server's virtual environment, which has NumPy 1."""

_HOST = "127.0.0.1"
_STARTUP_TIMEOUT_SECONDS = 120


class ServerError(Exception):
    """The server did not become ready. The message is its log."""


@contextmanager
def run_server(repository: Path, *, with_numpy_1: bool = True) -> Iterator[str]:
    """Yield the gRPC address of a server that has loaded every model in `repository`."""
    venv_directory = Path(os.environ[SERVER_VARIABLE])
    server_directory = venv_directory / "tritonserver"
    with socket.socket() as port_socket:
        port_socket.bind((_HOST, 0))
        port = port_socket.getsockname()[1]
    command = [
        str(server_directory / "bin" / "tritonserver"),
        f"--model-repository={repository}",
        f"--backend-directory={server_directory / 'backends'}",
        f"--grpc-address={_HOST}",
        f"--grpc-port={port}",
        "--log-info=false",
        *(
            f"--allow-{endpoint}=false"
            for endpoint in ("http", "metrics", "sagemaker", "vertex-ai")
        ),
    ]
    # The stub embeds libpython, and uses the environment of the first Python on the PATH.
    bin_directory = venv_directory / "bin" if with_numpy_1 else Path(sys.executable).parent
    library_directories = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {
        "PATH": f"{bin_directory}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join([str(Path(__file__).parents[1]), *sys.path]),
        "LD_LIBRARY_PATH": ":".join(filter(None, library_directories)),
    }
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log_file,
        subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file) as server,
    ):
        try:
            if not _wait_until_ready(server, f"{_HOST}:{port}"):
                log_file.seek(0)
                raise ServerError(log_file.read())
            yield f"{_HOST}:{port}"
        finally:
            server.terminate()


def _wait_until_ready(server: subprocess.Popen[bytes], address: str) -> bool:
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with grpc.InferenceServerClient(address) as client, suppress(InferenceServerException):
            if client.is_server_ready():
                return True
        time.sleep(0.1)
    return False


def create_input(name: str, values: np.ndarray) -> grpc.InferInput:
    data_type = {"uint8": "UINT8", "float32": "FP32"}[values.dtype.name]
    return grpc.InferInput(name, values.shape, data_type).set_data_from_numpy(values)


def create_upload_input(image_bytes: bytes) -> grpc.InferInput:
    return create_input("image", np.frombuffer(image_bytes, np.uint8)[None])


_ONNX_MODEL_PY = """
from pathlib import Path

import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))
        self.names = [output.name for output in self.session.get_outputs()]

    def execute(self, requests):
        return [self.create_response(request) for request in requests]

    def create_response(self, request):
        images = triton.get_input_tensor_by_name(request, "images").as_numpy()
        outputs = self.session.run(self.names, {"images": images})
        return triton.InferenceResponse(list(map(triton.Tensor, self.names, outputs)))
"""


def move_to_python_backend(model_directory: Path) -> None:
    """Serve a `--format triton` export from Python: this server has no ONNX Runtime backend."""
    config_path = model_directory / "config.pbtxt"
    config_path.write_text(
        config_path.read_text().replace('backend: "onnxruntime"', 'backend: "python"')
    )
    (model_directory / "1" / "model.py").write_text(_ONNX_MODEL_PY)

"""The implementation of an exported model.py. Importable only in Triton's Python backend."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray

from darknet2trt.deploy.triton.batching import detect_files
from darknet2trt.deploy.triton.python_export import IMAGE_INPUT
from darknet2trt.errors import Error, InputError, MachineError
from darknet2trt.model.results import Result
from darknet2trt.runtime.detector import Detector


class DetectorModel:
    """A Triton Python model that wraps a Detector. Triton never calls its methods concurrently."""

    source: Path
    """The path of an engine, or of an ONNX file that darknet2trt exported."""

    def initialize(self, arguments: dict[str, str]) -> None:
        """Create the Detector from the model's config.pbtxt."""
        self._is_stub_checked = False
        config = json.loads(arguments["model_config"])
        self._output_names = [output["name"] for output in config["output"]]
        self._detector = Detector(
            self.source,
            threshold=_read_float_parameter(config, "threshold"),
            nms=_read_float_parameter(config, "nms"),
            agnostic_nms=_read_bool_parameter(config, "agnostic_nms"),
            device=int(arguments["model_instance_device_id"]),
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return one response per request. An invalid request does not affect the others."""
        input_tensors = [
            triton.get_input_tensor_by_name(request, IMAGE_INPUT).as_numpy() for request in requests
        ]
        # The first request is the config's warm-up, whose failure stops the server.
        if not self._is_stub_checked:
            _check_stub(input_tensors[0])
            self._is_stub_checked = True
        encoded_images = [tensor.tobytes() for tensor in input_tensors if len(tensor) == 1]
        results = iter(detect_files(self._detector, encoded_images))
        return [
            self._create_response(
                next(results) if len(tensor) == 1 else _create_image_count_error(len(tensor))
            )
            for tensor in input_tensors
        ]

    def finalize(self) -> None:
        """Close the Detector."""
        self._detector.close()

    def _create_response(self, result: Result | Error) -> Any:
        if isinstance(result, Error):
            codes = triton.TritonError
            code = codes.INVALID_ARG if isinstance(result, InputError) else codes.INTERNAL
            return triton.InferenceResponse(error=triton.TritonError(str(result), code))
        return triton.InferenceResponse(
            [triton.Tensor(name, getattr(result, name)[None]) for name in self._output_names]
        )


def _check_stub(tensor: NDArray[np.uint8]) -> None:
    """Detect a backend stub built for NumPy 1, which under NumPy 2 repeats the first byte."""
    if tensor.size > 1 and tensor.min() == tensor.max():
        raise MachineError(
            f"this Triton's Python stub corrupts tensors under NumPy {np.__version__}",
            "run `pip install 'numpy<2'` in the server's Python",
        )


def _get_parameter(config: dict[str, Any], key: str) -> str | None:
    text: str | None = config.get("parameters", {}).get(key, {}).get("string_value")
    return text


def _read_bool_parameter(config: dict[str, Any], key: str) -> bool:
    if (text := _get_parameter(config, key)) not in (None, "true", "false"):
        cause = f"the parameter `{key}` in config.pbtxt must be true or false, got {text!r}"
        raise InputError(cause, 'set it to "true" or "false"')
    return text == "true"


def _read_float_parameter(config: dict[str, Any], key: str) -> float | None:
    text = _get_parameter(config, key)
    try:
        return None if text is None else float(text)
    except ValueError:
        cause = f"the parameter `{key}` in config.pbtxt must be a number, got {text!r}"
        raise InputError(cause, "set it to a value from 0 to 1") from None


def _create_image_count_error(image_count: int) -> InputError:
    return InputError(
        f"a request must contain 1 image, got {image_count} images",
        "send one request per file, with the shape [1, bytes]; the server batches them",
    )

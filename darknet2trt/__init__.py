"""Turn Darknet models into TensorRT engines, run them, and check that they match Darknet."""

# Imported eagerly: this import fails in a thread that runs after the main thread has exited.
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING

from darknet2trt.errors import CheckError, Error, InputError, MachineError

__version__ = "0.4.0"

__all__ = [
    "Build",
    "CheckError",
    "Classifications",
    "DetectionRow",
    "Detections",
    "Detector",
    "Error",
    "EvaluationReport",
    "InputError",
    "MachineError",
    "Model",
    "ValidationReport",
    "annotate",
    "evaluate",
    "load",
    "read_image",
    "read_video",
    "validate",
]

if TYPE_CHECKING:
    from darknet2trt.api import Model, load
    from darknet2trt.media.image.reader import read_image
    from darknet2trt.media.output.annotation import annotate
    from darknet2trt.media.video_reader import read_video
    from darknet2trt.model.results import Classifications, DetectionRow, Detections
    from darknet2trt.runtime.detector import Detector
    from darknet2trt.workflows.build import Build
    from darknet2trt.workflows.evaluation.report import EvaluationReport
    from darknet2trt.workflows.evaluation.workflow import evaluate
    from darknet2trt.workflows.validation.report import ValidationReport
    from darknet2trt.workflows.validation.workflow import validate
else:
    _MODULE_BY_NAME = {
        "Build": "workflows.build",
        "Classifications": "model.results",
        "DetectionRow": "model.results",
        "Detections": "model.results",
        "Detector": "runtime.detector",
        "EvaluationReport": "workflows.evaluation.report",
        "Model": "api",
        "ValidationReport": "workflows.validation.report",
        "annotate": "media.output.annotation",
        "evaluate": "workflows.evaluation.workflow",
        "load": "api",
        "read_image": "media.image.reader",
        "read_video": "media.video_reader",
        "validate": "workflows.validation.workflow",
    }

    def __getattr__(name: str) -> object:
        # Lazy imports keep the CLI's startup time low.
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

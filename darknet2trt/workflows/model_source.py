"""Option checks and messages for the workflows that take a model, an engine or an ONNX file."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.model.network import Network

if TYPE_CHECKING:
    from darknet2trt.compiler.metadata import ModelMetadata

log = logging.getLogger(__name__)

_LOAD_OPTIONS = ("weights", "random_weights", "names", "size", "fit", "fork")


def reject_load_options(options: object, *allowed_keywords: str) -> None:
    """Raise InputError if `options` sets a keyword of `load` other than `allowed_keywords`."""
    for keyword in _LOAD_OPTIONS:
        if keyword not in allowed_keywords and getattr(options, keyword):
            raise InputError(
                f"{format_option_name(keyword)} applies only to a .cfg or .wts file, "
                "not to an engine, an ONNX file or a loaded model",
                f"pass {format_option(keyword)} to `darknet2trt build` or `export`, or to `load` "
                "in Python",
            )


def format_model_choices(metadata: "Network | ModelMetadata") -> dict[str, str]:
    """Return the summary lines for the fork and the resize mode, each with its reason."""
    return {
        "fork": f"{metadata.fork} ({metadata.fork_reason})",
        "fit": f"{metadata.signature.fit} ({metadata.fit_reason})",
    }


def log_cpu_backend(source: Path | Network, runtime_name: str) -> None:
    """Log that `source` runs on the CPU, in `runtime_name`."""
    from darknet2trt.compiler import onnxruntime_session  # `inspect` does not need the compiler

    path = source.sources.model.path if isinstance(source, Network) else source
    log.info("%s is not an engine, so this runs on the CPU, in %s", path, runtime_name)
    if not onnxruntime_session.is_installed():
        log.info("The `cpu` extra (`pip install onnxruntime`) makes this several times faster")


def log_model_choices(network: Network) -> None:
    """Log the fork and the resize mode of `network`, each with its reason."""
    for name, choice in format_model_choices(network).items():
        log.info("%s: %s", name, choice)

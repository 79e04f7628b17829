"""The public function `validate`, which the `validate` command calls."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from darknet2trt.engine.source_model import load_source_network
from darknet2trt.errors import CheckError, InputError, format_option, format_option_name
from darknet2trt.media.image.reader import read_image_or_error
from darknet2trt.media.sources import find_images
from darknet2trt.model.image import Image
from darknet2trt.model.loader import LoadRequest, load_network
from darknet2trt.model.network import Network
from darknet2trt.options import check_bit_depth
from darknet2trt.runtime.backend_factory import read_metadata
from darknet2trt.runtime.cuda_backend import open_engine
from darknet2trt.storage.file_extensions import is_model_file, is_onnx_file
from darknet2trt.storage.files import PathLike
from darknet2trt.workflows import model_source
from darknet2trt.workflows.validation.report import ValidationReport
from darknet2trt.workflows.validation.runners import (
    EngineRunner,
    GraphRunner,
    OnnxFileRunner,
    Runner,
)
from darknet2trt.workflows.validation.validator import validate_runner

log = logging.getLogger(__name__)


def validate(
    source: PathLike | Network,
    images: PathLike | Iterable[PathLike] | None = None,
    *,
    check: bool = True,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    random_weights: bool = False,
    names: PathLike | None = None,
    size: str | tuple[int, int] | None = None,
    fit: str | None = None,
    fork: str | None = None,
    bit_depth: int | None = None,
    device: int = 0,
) -> ValidationReport:
    """Compare an engine, an ONNX file or a model's optimized graph with the reference.

    An image that cannot be read is listed in the report's `skipped`.

    Args:
        source: An engine, an ONNX file, a .cfg or .wts file, or a loaded `Model`.
        images: Image files, directories, globs or image lists. Default: synthetic images.
        check: Raise CheckError on a mismatch. If False, test the report's `passed` instead.
        model: The source model of an engine or ONNX file, if it has moved.
        weights: The weights of a cfg, or those of an engine or ONNX file if they have moved.
        random_weights: As in `load`.
        names: As in `load`.
        size: As in `load`.
        fit: As in `load`.
        fork: As in `load`.
        bit_depth: As in `read_image`.
        device: The index of the GPU that runs an engine.

    Raises:
        CheckError: `source` differs from the reference, and `check` is True.
        InputError: A file or an argument is invalid, or the source model has changed.
        MachineError: An engine lacks a GPU or TensorRT, or ONNX Runtime is not installed.
    """
    check_bit_depth(bit_depth)
    path = source.sources.model.path if isinstance(source, Network) else source
    request = LoadRequest.create(path, weights, random_weights, names, size, fit, fork)
    image_paths = None if images is None else _find_image_paths(images)
    network, runner = _open_runner(source, request, Path(model) if model else None, device)
    read_errors: list[InputError] = []
    decoded_images = None
    if image_paths:
        takes_alpha = network.signature.takes_alpha
        decoded_images = _iter_readable_images(image_paths, takes_alpha, bit_depth, read_errors)
    report = validate_runner(network, runner, decoded_images)
    report.skipped = read_errors
    if check:
        require_passed(report, request.model)
    return report


def require_passed(report: ValidationReport, path: Path) -> None:
    """Raise CheckError unless the validation of the file `path` has passed."""
    if not report.passed:
        raise CheckError(
            f"{path} differs from the reference: {report.diagnosis}",
            "convert the model again. If the new file fails too, report the cfg; "
            f"{format_option('precision', 'fp32')} or {format_option('optimize', False)} may "
            "isolate the cause",
        )


def _find_image_paths(images: PathLike | Iterable[PathLike]) -> list[Path]:
    arguments = [images] if isinstance(images, str | os.PathLike) else list(images)
    if not arguments or not all(isinstance(item, str | os.PathLike) for item in arguments):
        raise InputError(
            f"images must be one or more paths, got {type(images).__name__} "
            f"of length {len(arguments)}",
            "pass image files or a directory, or omit images to use synthetic ones",
        )
    return find_images(os.fspath(argument) for argument in arguments)


def _iter_readable_images(
    image_paths: list[Path], takes_alpha: bool, bit_depth: int | None, read_errors: list[InputError]
) -> Iterator[Image]:
    """Yield the image at each of `image_paths`, and append each failure to `read_errors`.

    If no image is readable, the last error is raised.
    """
    for path in image_paths:
        image_or_error = read_image_or_error(path, alpha=takes_alpha, bit_depth=bit_depth)
        if not isinstance(image_or_error, InputError):
            yield image_or_error
            continue
        read_errors.append(image_or_error)
        if len(read_errors) == len(image_paths):
            raise image_or_error
        log.warning("%s", image_or_error.cause, extra={"skipped": True})


def _open_runner(
    source: PathLike | Network, request: LoadRequest, model_path: Path | None, device_index: int
) -> tuple[Network, Runner]:
    path = request.model
    if isinstance(source, Network) or is_model_file(path):
        if model_path:
            raise InputError(
                f"{format_option_name('model')} requires an engine or ONNX file, "
                f"got the model {path}",
                f"omit {format_option_name('model')}, or pass an engine or ONNX file",
            )
        if isinstance(source, Network):
            model_source.reject_load_options(request)
        network = source if isinstance(source, Network) else load_network(request)
        runner = GraphRunner(network)
        model_source.log_cpu_backend(path, "ONNX Runtime")
        model_source.log_model_choices(network)
        return network, runner
    model_source.reject_load_options(request, "weights")
    network = load_source_network(path, read_metadata(path), model_path, request.weights)
    if not is_onnx_file(path):
        return network, EngineRunner(network, *open_engine(path, device_index))
    from darknet2trt.compiler.onnx_file import read_onnx  # onnx is slow to import

    file_runner = OnnxFileRunner(network, *read_onnx(path), str(path))
    model_source.log_cpu_backend(path, file_runner.runtime_name)
    return network, file_runner

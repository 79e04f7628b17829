"""The `deepstream` format: the files that DeepStream's nvinfer element needs."""

import logging
from pathlib import Path

from darknet2trt.deploy.deepstream.config import format_config
from darknet2trt.deploy.deepstream.custom_library import create_custom_library
from darknet2trt.deploy.deepstream.model_file import MAX_BATCH_SIZE, create_model_file
from darknet2trt.deploy.model_artifact import LABELS_FILE_NAME, ModelArtifact
from darknet2trt.deploy.output_directory import write_directory
from darknet2trt.errors import InputError, format_option
from darknet2trt.options import ReorgMethod, ResizeMode
from darknet2trt.reference.preprocess import require_image_input

log = logging.getLogger(__name__)

CONFIG_FILE_NAME = "config_infer.txt"


def export_deepstream(artifact: ModelArtifact, output_directory: Path) -> list[Path]:
    """Write the model, labels, custom library sources and nvinfer config to `output_directory`."""
    check_deepstream(artifact)
    # nvinfer expects one line per class for a detector, and one line per output for a classifier.
    labels_text = ("\n" if artifact.signature.is_detector else ";").join(
        artifact.get_labels()
    ) + "\n"
    model_file, library = create_model_file(artifact), create_custom_library(artifact)
    contents_by_path = {
        model_file.name: model_file.contents,
        LABELS_FILE_NAME: labels_text.encode(),
    }
    if library:
        contents_by_path |= library.files
    contents_by_path[CONFIG_FILE_NAME] = format_config(artifact, model_file, library).encode()
    written_paths = write_directory(output_directory, contents_by_path, artifact.input_paths)

    artifact.warn_about_limitations()
    if artifact.build_config.reorg is ReorgMethod.PLUGIN:
        log.warning(
            "this plan needs the reorg plugin: start DeepStream with "
            "LD_PRELOAD=/path/to/libdarknet_reorg.so"
        )
    if library:
        log.warning("on the machine that has DeepStream, run `make` in the exported directory")
    return written_paths


def check_deepstream(artifact: ModelArtifact) -> None:
    """Raise InputError if nvinfer cannot run `artifact` correctly."""
    signature = artifact.signature
    require_image_input(signature)
    if signature.takes_alpha:
        cause = "the model has 4 input channels, but nvinfer supports only 3 (RGB) or 1 (gray)"
        raise InputError(cause, f"use {format_option('format', 'triton-python')}, or an ONNX file")
    if signature.parents and not signature.is_detector:
        raise InputError(
            "a classifier with a class tree is unsupported: nvinfer selects the largest output",
            f"use {format_option('format', 'onnx')}, and multiply each score by its parents'",
        )
    if artifact.manifest and signature.fit is not ResizeMode.STRETCH:
        raise InputError(
            f"the engine's fit must be stretch, got {signature.fit}: nvinfer cannot crop, and its "
            "black padding cannot be replaced in an engine that is already built",
            f"export the .cfg or .wts instead, or {artifact.get_option_hint('fit', 'stretch')}",
        )
    if signature.fit is ResizeMode.CROP:
        raise InputError(
            "the model's fit must be stretch or letterbox for nvinfer, got crop",
            f"use {format_option('fit', 'stretch')}, or {format_option('fit', 'letterbox')}",
        )
    if artifact.batch.max > MAX_BATCH_SIZE:
        raise InputError(
            f"batch must be at most {MAX_BATCH_SIZE} for nvinfer, got {artifact.batch}",
            f"{artifact.get_option_hint('batch', str(MAX_BATCH_SIZE))} or less",
        )
    for class_name in artifact.get_labels():
        if ";" in class_name:
            raise InputError(
                f"a class name must not contain nvinfer's separator ';', got {class_name!r}",
                f"pass class names without semicolons with {format_option('names')}",
            )

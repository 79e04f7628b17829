"""The sources and Makefile of nvinfer's custom library, which builds engines and parses boxes."""

import hashlib
from dataclasses import dataclass

from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.engine.plugin import HEADER_PATH, SOURCE_DIRECTORY
from darknet2trt.options import Precision

PARSE_FUNCTION = "NvDsInferParseDarknet"
BUILD_FUNCTION = "NvDsInferBuildDarknet"

_SOURCE_DIR = SOURCE_DIRECTORY / "deepstream"


@dataclass(frozen=True)
class CustomLibrary:
    """The shared library's file name, and the files that build it, keyed by name."""

    name: str
    files: dict[str, bytes]


def has_engine_builder(artifact: ModelArtifact) -> bool:
    """Return True if the library must build the engine: for an FP16 or INT8 ONNX model."""
    return not artifact.manifest and artifact.build_config.precision is not Precision.FP32


def create_custom_library(artifact: ModelArtifact) -> CustomLibrary | None:
    """Return the library for `artifact`, or None if it needs no parser and no engine builder."""
    signature = artifact.signature
    source_paths, make_variables = [], []
    if signature.is_detector:
        source_paths += [
            HEADER_PATH,
            _SOURCE_DIR / "darknet_parsing.h",
            _SOURCE_DIR / "darknet_parser.cpp",
        ]
        make_variables += [
            "# nvinfer does not pass nms-iou-threshold to a parser. Set it with `make NMS=0.6`.",
            f"NMS = {signature.nms}",
            "AGNOSTIC_NMS = 0",
        ]
        # NMS_BETA is always assigned, because make would otherwise read it from the environment.
        make_variables.append(
            f"NMS_BETA = {'' if signature.nms_beta is None else signature.nms_beta}"
        )
    if has_engine_builder(artifact):
        source_paths.append(_SOURCE_DIR / "darknet_engine.cpp")
        make_variables.append("LDLIBS = -lnvinfer -lnvonnxparser")
    if not source_paths:
        return None
    make_variables.append(
        f"SOURCES = {' '.join(path.name for path in source_paths if path.suffix == '.cpp')}"
    )
    files = {path.name: path.read_bytes() for path in source_paths}
    rules = "\n".join([*make_variables, (_SOURCE_DIR / "rules.mk").read_text("utf-8")]).encode()
    # The hash in the name prevents nvinfer from loading a previous export's library.
    library_name = (
        f"libdarknet-{hashlib.sha256(b''.join([*files.values(), rules])).hexdigest()[:12]}.so"
    )
    return CustomLibrary(
        library_name,
        {**files, "Makefile": f"LIBRARY = {library_name}\n".encode() + rules},
    )

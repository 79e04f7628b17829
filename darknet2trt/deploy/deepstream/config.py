"""Generates nvinfer's config file. No value contains user-supplied text, so none is escaped."""

from darknet2trt.deploy.deepstream.custom_library import (
    BUILD_FUNCTION,
    PARSE_FUNCTION,
    CustomLibrary,
    has_engine_builder,
)
from darknet2trt.deploy.deepstream.model_file import ModelFile
from darknet2trt.deploy.model_artifact import LABELS_FILE_NAME, ModelArtifact
from darknet2trt.model.network import Signature
from darknet2trt.options import Precision, ResizeMode

# The values of network-type, model-color-format, network-mode, scaling-filter and cluster-mode.
_DETECTOR, _CLASSIFIER, _OTHER = 0, 1, 100
_RGB, _GRAY = 0, 2
_FP32, _FP16 = 0, 2
_BILINEAR = 1
_NO_CLUSTERING = 4

_ConfigGroup = dict[str, str | int | float]


def format_config(
    artifact: ModelArtifact, model_file: ModelFile, library: CustomLibrary | None
) -> str:
    """Return the text of the nvinfer config file that loads `model_file` and `library`."""
    signature = artifact.signature
    letterbox_flag = int(signature.fit is ResizeMode.LETTERBOX)
    properties: _ConfigGroup = {
        "gie-unique-id": 1,
        "batch-size": artifact.batch.max,
        "infer-dims": ";".join(map(str, signature.input_shape)),
        "model-color-format": _GRAY if signature.channels == 1 else _RGB,
        "net-scale-factor": 1 / 255,
        "scaling-filter": _BILINEAR,
        "maintain-aspect-ratio": letterbox_flag,
        "symmetric-padding": letterbox_flag,
        "labelfile-path": LABELS_FILE_NAME,
    }
    if library:
        properties["custom-lib-path"] = library.name
    groups = {
        "property": properties
        | _get_output_properties(signature)
        | _get_model_properties(artifact, model_file)
    }
    if signature.is_detector:
        if signature.hidden_classes:
            groups["property"]["filter-out-class-ids"] = ";".join(
                map(str, signature.hidden_classes)
            )
        groups["class-attrs-all"] = {"pre-cluster-threshold": signature.threshold}
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in group.items())
        for name, group in groups.items()
    )


def _get_model_properties(artifact: ModelArtifact, model_file: ModelFile) -> _ConfigGroup:
    if artifact.manifest:
        return {"model-engine-file": model_file.name}
    precision = artifact.build_config.precision
    properties: _ConfigGroup = {
        "onnx-file": model_file.name,
        # The path of the cached engine. Without this key, nvinfer rebuilds it at every start.
        "model-engine-file": f"{model_file.name}_b{artifact.batch.max}_gpu0_{precision}.engine",
        # An INT8 model contains its scales, but nvinfer's INT8 mode requires a calibration file.
        "network-mode": _FP16 if precision is Precision.FP16 else _FP32,
    }
    if has_engine_builder(artifact):
        properties["engine-create-func-name"] = BUILD_FUNCTION
    if model_file.fp32_layer_names:
        properties["layer-device-precision"] = ";".join(
            f"{name}:fp32:gpu" for name in model_file.fp32_layer_names
        )
    return properties


def _get_output_properties(signature: Signature) -> _ConfigGroup:
    if signature.is_detector:
        return {
            "network-type": _DETECTOR,
            "num-detected-classes": signature.classes,
            "parse-bbox-func-name": PARSE_FUNCTION,
            "cluster-mode": _NO_CLUSTERING,  # the parser already applies Darknet's NMS
            "crop-objects-to-roi-boundary": 1,  # releases before 6.2 ignore it
        }
    # The output is a feature map, of which nvinfer's classifier would rank only the first values.
    if signature.output_shape[0] != signature.classes:
        return {"network-type": _OTHER, "output-tensor-meta": 1}
    return {"network-type": _CLASSIFIER, "classifier-threshold": 0}

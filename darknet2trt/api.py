"""The Python API for models: `load` and `Model`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.errors import InputError
from darknet2trt.model.layers import Array
from darknet2trt.model.loader import LoadRequest, load_network
from darknet2trt.model.network import Network
from darknet2trt.options import (
    Batch,
    Precision,
    ReorgMethod,
    Rewrite,
    Target,
    TensorRTVariant,
)
from darknet2trt.reference import forward
from darknet2trt.storage.files import PathLike
from darknet2trt.storage.overwrite_policy import resolve_output_file
from darknet2trt.workflows.build import Build, build_engine
from darknet2trt.workflows.calibration.config import CalibrationData, create_calibration_config
from darknet2trt.workflows.default_thresholds import replace_network_thresholds

BatchLike = int | str | tuple[int, int, int]
ResizeModeName = Literal["stretch", "letterbox", "crop"]
TensorRTVariantName = Literal["classic", "rtx"]
ForkName = Literal[
    "pjreddie", "pjreddie-cpu", "alexeyab", "hank-ai", "ultralytics", "scaled-yolov4"
]
PrecisionName = Literal["fp16", "fp32", "int8"]
ReorgMethodName = Literal["shuffle", "plugin"]
RewriteName = Literal[
    "merge-focus", "pad-input", "chain-pools", "merge-siblings", "upsample-last", "pad-filters"
]
TargetName = Literal["portable", "sm75", "sm80", "sm86", "sm89", "sm120", "sm121"]


class Model(Network):
    """A validated network with its weights, as returned by `load`.

    Attributes:
        layers: One layer for each cfg section after [net], with its shape and weights.
        signature: The input size, the resize mode (`fit`) and the classes.
        fork: The Darknet fork whose behavior is reproduced. `fork_reason` says how it was selected.
        notes: Warnings about cfg lines that Darknet does not apply as written.
    """

    def layer_outputs(self, images: NDArray[np.floating]) -> list[Array]:
        """Return the output of each cfg layer, as Darknet computes it.

        Each output is NCHW, or (N, values) for a layer with no spatial shape, such as [softmax].

        Args:
            images: An NCHW batch at the network's input size, with RGB values in [0, 1].

        Raises:
            InputError: `images` has the wrong shape or is not floating-point.
        """
        return forward.compute_layer_outputs(self, self._validate_images(images))

    def predict(self, images: NDArray[np.floating]) -> dict[str, Array]:
        """Compute an engine's output tensors with the NumPy reference, and return them by name.

        Args:
            images: An NCHW batch at the network's input size, with RGB values in [0, 1].

        Raises:
            InputError: `images` has the wrong shape or is not floating-point.
        """
        return forward.predict(self, self._validate_images(images))

    def build(
        self,
        path: PathLike,
        *,
        precision: PrecisionName = "fp16",
        calibrate: CalibrationData | None = None,
        budget: float | None = None,
        bit_depth: int | None = None,
        batch: BatchLike = 1,
        threshold: float | None = None,
        nms: float | None = None,
        tensorrt: TensorRTVariantName | None = None,
        target: TargetName | None = None,
        reorg: ReorgMethodName = "shuffle",
        optimize: bool = True,
        rewrites: RewriteName | Iterable[RewriteName] = (),
        device: int = 0,
        check: bool = True,
    ) -> Build:
        """Build an engine, write it with its JSON manifest, and return the build result.

        Args:
            path: The engine file, or a directory to write it in.
            precision: The network's precision. Box decoding is always FP32.
            calibrate: For INT8: images, directories, globs, image lists or a calibration file.
            budget: For INT8: the maximum loss of agreement with FP32. Default: 0.04.
            bit_depth: For INT8: the bit depth of the calibration images, as in `read_image`.
            batch: A fixed batch size, or a range as (min, opt, max).
            threshold: The score threshold that a Detector uses by default for this engine.
            nms: The NMS threshold that a Detector uses by default for this engine.
            tensorrt: The TensorRT variant. Default: "classic" if it is installed and a GPU is
                present, otherwise "rtx".
            target: The GPU architecture that TensorRT-RTX builds for. Default: "portable" (Ampere
                and later), or "sm75" on a Turing GPU.
            reorg: Whether [reorg] is built as a shuffle layer or with the plugin.
            optimize: Whether to run the graph optimization passes.
            rewrites: Optional extra passes, whose effect on speed has not been measured.
            device: The index of the GPU to build and validate on.
            check: Whether to compare the engine with the reference, if a local GPU can run it.

        Raises:
            InputError: The arguments conflict, or `path` is an existing file of another type.
            MachineError: TensorRT is missing or cannot build the network, or the GPU cannot run it.
            CheckError: The engine differs from the reference, or INT8 exceeds `budget`. No file is
                written.
        """
        rewrites = [rewrites] if isinstance(rewrites, str) else rewrites
        build_config = BuildConfig(
            Precision(precision), optimize, ReorgMethod(reorg), tuple(map(Rewrite, rewrites))
        )
        return build_engine(
            replace_network_thresholds(self, threshold, nms),
            resolve_output_file(path, f"{Path(self.sources.model.path).stem}.engine"),
            build_config,
            Batch.parse(batch),
            calibrate=create_calibration_config(
                build_config.precision, calibrate, budget, bit_depth
            ),
            variant=TensorRTVariant(tensorrt) if tensorrt else None,
            target=Target(target) if target else None,
            device=device,
            validate=check,
        )

    def export_onnx(
        self,
        path: PathLike,
        *,
        precision: PrecisionName = "fp32",
        calibrate: CalibrationData | None = None,
        budget: float | None = None,
        bit_depth: int | None = None,
        batch: BatchLike = 1,
        threshold: float | None = None,
        nms: float | None = None,
    ) -> None:
        """Write an ONNX file with the same inputs and outputs as an engine. A Detector can run it.

        Args:
            path: The ONNX file, or a directory to write it in.
            precision: As in `build`.
            calibrate: As in `build`.
            budget: As in `build`.
            bit_depth: As in `build`.
            batch: A fixed batch size. Any range makes the batch dimension dynamic.
            threshold: As in `build`.
            nms: As in `build`.

        Raises:
            InputError: The arguments conflict, or `path` is an existing file of another type.
            MachineError: The disk is full, or ONNX Runtime, which calibration needs, is missing.
            CheckError: INT8 exceeds `budget`.
        """
        from darknet2trt.deploy.export import FORMATS, export_model

        build_config, batch_range = BuildConfig(Precision(precision)), Batch.parse(batch)
        calibration_config = create_calibration_config(
            build_config.precision, calibrate, budget, bit_depth
        )
        network = replace_network_thresholds(self, threshold, nms)
        export_model(network, FORMATS["onnx"], path, build_config, batch_range, calibration_config)

    def _validate_images(self, images: NDArray[np.floating]) -> Array:
        images, expected_shape = np.asarray(images), self.signature.input_shape
        shape_text = f"(N, {', '.join(map(str, expected_shape))})"
        fix = f"pass floats in [0, 1] with shape {shape_text}"
        if images.dtype.kind != "f":
            raise InputError(f"images must have a floating-point dtype, got {images.dtype}", fix)
        if images.shape[1:] != expected_shape:
            raise InputError(f"images must have shape {shape_text}, got {images.shape}", fix)
        if not len(images):
            raise InputError(f"images must not be empty, got shape {images.shape}", fix)
        return images.astype(np.float32)


def load(
    model: PathLike,
    weights: PathLike | None = None,
    *,
    random_weights: bool = False,
    names: PathLike | None = None,
    size: str | tuple[int, int] | None = None,
    fit: ResizeModeName | None = None,
    fork: ForkName | None = None,
) -> Model:
    """Load and validate a model.

    Args:
        model: A Darknet `.cfg` file, or a YOLOv5 `.wts` file.
        weights: The weights file. Default: the `.weights` file next to the cfg.
        random_weights: Use seeded random weights, to test an architecture.
        names: A names or `.data` file. Default: the `.names` file next to the model, if it exists.
        size: The input (width, height). It overrides the cfg's size.
        fit: How images are resized to the input size. Default: the mode used in training.
        fork: The Darknet fork to follow where forks differ. Default: detected from the files.

    Raises:
        InputError: A file is missing, corrupt or ambiguous, or the files do not match each other.
    """
    request = LoadRequest.create(model, weights, random_weights, names, size, fit, fork)
    return Model(**vars(load_network(request)))

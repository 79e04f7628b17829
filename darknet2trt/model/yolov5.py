"""Import YOLOv5 v4.0 from a .wts file by generating an equivalent cfg."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from darknet2trt.errors import InputError
from darknet2trt.model.input_size import find_nearest_sizes, get_size_hint
from darknet2trt.model.layers import Array, Layer, Shape
from darknet2trt.model.wts import REEXPORT_HINT, read_tensors

_CONV_BLOCK_TENSORS = {
    "kernel": "conv.weight",
    "scale": "bn.weight",
    "bias": "bn.bias",
    "mean": "bn.running_mean",
    "variance": "bn.running_var",
}
_ANCHORS_TENSOR = "model.24.anchor_grid"
_STRIDES_TENSOR = "model.24.strides"
"""Only newer versions of gen_wts.py write it."""
_HEAD_STRIDES = [8, 16, 32]
_STRIDE = _HEAD_STRIDES[-1]

# Each of these tensors exists only in some other release or variant.
_OTHER_RELEASES = {
    "model.0.conv.weight": "v6.0 or a successor such as YOLOv8, which have no Focus stem",
    "model.2.cv4.conv.weight": "v3.1 or earlier, which has BottleneckCSP in place of C3",
    "model.33.anchor_grid": "a P6 model from v5.0, with four heads",
}


@dataclass(frozen=True)
class ImportedModel:
    """The generated cfg text, and the .wts tensors that provide its weights."""

    path: Path
    cfg: str
    tensors: Mapping[str, Array]
    tensor_names: Mapping[tuple[int, str], str]
    """Maps (layer index, array name) to a key of `tensors`."""

    def get_array(self, layer: Layer, array_name: str, shape: Shape) -> Array:
        """Return `array_name` of `layer`, reshaped to `shape`. This is an ArraySource."""
        tensor_name = self.tensor_names[layer.index, array_name]
        values = self.tensors[tensor_name]
        if values.size != prod(shape):
            raise InputError(
                f"{self.path}: {tensor_name} has {values.size} values, but YOLOv5 v4.0 needs "
                f"{prod(shape)}",
                REEXPORT_HINT,
            )
        return values.reshape(shape)


def import_model(path: Path, input_size: tuple[int, int] | None) -> ImportedModel:
    """Read the .wts file at `path`. `input_size` is the requested input (width, height), if any."""
    if input_size and (input_size[0] % _STRIDE or input_size[1] % _STRIDE):
        cause = f"YOLOv5 cannot run at {input_size[0]}x{input_size[1]}"
        raise InputError(cause, get_size_hint(_STRIDE, find_nearest_sizes(input_size, _STRIDE)))
    tensors, declared_count = read_tensors(path)
    _reject_other_network(path, tensors)
    if len(tensors) != declared_count:
        cause = f"{path} declares {declared_count} tensors but has {len(tensors)}"
        raise InputError(cause, f"the file may be truncated; {REEXPORT_HINT}")
    writer = _CfgWriter(path, tensors)
    writer.add_network()
    if _STRIDES_TENSOR in tensors and tensors[_STRIDES_TENSOR].tolist() != _HEAD_STRIDES:
        cause = (
            f"{path}: {_STRIDES_TENSOR} must be {_HEAD_STRIDES}, got "
            f"{tensors[_STRIDES_TENSOR][:5].tolist()}"
        )
        raise InputError(cause, "use a model with v4.0's modules")
    expected_names = {
        *writer.tensor_names.values(),
        _ANCHORS_TENSOR,
        _STRIDES_TENSOR,
        "model.24.anchors",
    }
    for tensor_name in tensors:
        if tensor_name not in expected_names and not tensor_name.endswith(".num_batches_tracked"):
            cause = f"{path} has {tensor_name}, which YOLOv5 v4.0 does not define"
            raise InputError(cause, "use a model with v4.0's modules")
    return ImportedModel(path, "\n".join(writer.sections), tensors, writer.tensor_names)


def _reject_other_network(path: Path, tensors: Mapping[str, Array]) -> None:
    if tensors and not any(name.startswith("model.0.conv.") for name in tensors):
        raise InputError(
            f"{path} is not a YOLOv5 model: its first tensor is {next(iter(tensors))}, expected "
            "model.0.conv.conv.weight",
            "for a Darknet model such as YOLOv3 or YOLOv4, pass its .cfg and .weights files",
        )
    for tensor_name, release in _OTHER_RELEASES.items():
        if tensor_name in tensors:
            cause = f"{path} has {tensor_name}, so it is from another YOLOv5 release: {release}"
            raise InputError(cause, "use a model trained with YOLOv5 v4.0")


class _CfgWriter:
    """Generates the cfg sections, inferring each module's width and depth from the tensors."""

    def __init__(self, path: Path, tensors: Mapping[str, Array]) -> None:
        self.path = path
        self.tensors = tensors
        self.sections: list[str] = []
        self.tensor_names: dict[tuple[int, str], str] = {}

    def add_network(self) -> None:
        self.add_section(
            "net",
            width=640,
            height=640,
            channels=3,
            letter_box=1,
            letter_box_value=114,
            batch_normalize_epsilon=0.001,
        )
        self.add_section("focus")
        self.add_conv_block("0.conv", size=3)
        stage_indices = []
        for module_index in (2, 4, 6):
            self.add_conv_block(f"{module_index - 1}", size=3, stride=2)
            stage_indices.append(self.add_c3_module(module_index, residual=True))
        self.add_conv_block("7", size=3, stride=2)
        self.add_spp_module(8)
        self.add_c3_module(9)

        lateral_indices = []
        for module_index, stage_index in ((10, stage_indices[2]), (14, stage_indices[1])):
            lateral_indices.append(self.add_conv_block(f"{module_index}"))
            self.add_route(self.add_section("upsample", stride=2), stage_index)
            self.add_c3_module(module_index + 3)
        output_indices = [self.last_index]
        for module_index in (18, 21):
            self.add_route(
                self.add_conv_block(f"{module_index}", size=3, stride=2), lateral_indices.pop()
            )
            output_indices.append(self.add_c3_module(module_index + 2))
        for head_index, source_index in enumerate(output_indices):
            self.add_route(source_index)
            self.add_detect_head(head_index)

    def add_c3_module(self, module_index: int, residual: bool = False) -> int:
        source_index = self.last_index
        self.add_conv_block(f"{module_index}.cv1")
        bottleneck_index = 0
        while (
            bottleneck_index == 0
            or f"model.{module_index}.m.{bottleneck_index}.cv1.conv.weight" in self.tensors
        ):
            self.add_conv_block(f"{module_index}.m.{bottleneck_index}.cv1")
            self.add_conv_block(f"{module_index}.m.{bottleneck_index}.cv2", size=3)
            if residual:
                self.add_section("shortcut", **{"from": -3})
            bottleneck_index += 1
        bottleneck_output_index = self.last_index
        self.add_route(source_index)
        self.add_route(bottleneck_output_index, self.add_conv_block(f"{module_index}.cv2"))
        return self.add_conv_block(f"{module_index}.cv3")

    def add_spp_module(self, module_index: int) -> None:
        branch_indices = [self.add_conv_block(f"{module_index}.cv1")]
        for pool_size in (5, 9, 13):
            if self.last_index != branch_indices[0]:
                self.add_route(branch_indices[0])
            branch_indices.append(self.add_section("maxpool", size=pool_size, stride=1))
        self.add_route(*branch_indices)
        self.add_conv_block(f"{module_index}.cv2")

    def add_detect_head(self, head_index: int) -> None:
        bias_name = f"model.24.m.{head_index}.bias"
        filter_count, anchors = self.get_tensor(bias_name).size, self.get_tensor(_ANCHORS_TENSOR)
        fix = "use a model with three heads of three anchors"
        if anchors.size != 18:
            cause = f"{self.path}: {_ANCHORS_TENSOR} must have 18 values, got {anchors.size}"
            raise InputError(cause, fix)
        if (invalid_anchors := anchors[~(np.isfinite(anchors) & (anchors > 0))]).size:
            cause = (
                f"{self.path}: {_ANCHORS_TENSOR} must be finite and positive, got "
                f"{invalid_anchors[0]}"
            )
            raise InputError(cause, fix)
        if filter_count % 3 or filter_count < 18:
            cause = (
                f"{self.path}: {bias_name} must have 3 x (5 + classes) values, got {filter_count}"
            )
            raise InputError(cause, REEXPORT_HINT)
        self.add_section("convolutional", filters=filter_count, size=1, activation="logistic")
        self.assign_tensors({"bias": bias_name, "kernel": f"model.24.m.{head_index}.weight"})
        self.add_section(
            "yolo",
            classes=filter_count // 3 - 5,
            num=9,
            anchors=",".join(f"{anchor:.9g}" for anchor in anchors),
            mask=",".join(str(3 * head_index + anchor) for anchor in range(3)),
            scale_x_y=2,
            new_coords=1,
        )

    def add_conv_block(self, module_name: str, size: int = 1, stride: int = 1) -> int:
        """Add a convolution with BatchNorm and SiLU, and return its layer index."""
        self.add_section(
            "convolutional",
            batch_normalize=1,
            filters=self.get_tensor(f"model.{module_name}.bn.bias").size,
            size=size,
            stride=stride,
            pad=1,
            activation="swish",
        )
        self.assign_tensors(
            {
                array_name: f"model.{module_name}.{tensor_suffix}"
                for array_name, tensor_suffix in _CONV_BLOCK_TENSORS.items()
            }
        )
        return self.last_index

    def add_route(self, *source_indices: int) -> None:
        self.add_section("route", layers=",".join(map(str, source_indices)))

    def add_section(self, section_name: str, **section_options: object) -> int:
        option_text = "".join(f"{key}={value}\n" for key, value in section_options.items())
        self.sections.append(f"[{section_name}]\n{option_text}")
        return self.last_index

    @property
    def last_index(self) -> int:
        return len(self.sections) - 2  # [net] is not a layer

    def assign_tensors(self, tensor_names: Mapping[str, str]) -> None:
        for array_name, tensor_name in tensor_names.items():
            self.get_tensor(tensor_name)
            self.tensor_names[self.last_index, array_name] = tensor_name

    def get_tensor(self, name: str) -> Array:
        if name not in self.tensors or not self.tensors[name].size:
            cause = f"{self.path} is missing the tensor {name}"
            raise InputError(cause, "use a model with v4.0's modules, and unfused BatchNorm")
        return self.tensors[name]

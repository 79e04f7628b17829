"""Detection heads: the layers whose output is decoded into boxes."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from darknet2trt.errors import InputError
from darknet2trt.model.cfg import AmbiguityPolicy, Section
from darknet2trt.model.layers.layer import NETWORK_INPUT, Layer, ParseContext
from darknet2trt.model.layers.merge import Route, ScaleChannels
from darknet2trt.model.layers.parameterless import Identity
from darknet2trt.model.layers.pooling import AvgPool, LocalAvgPool, MaxPool
from darknet2trt.model.layers.reshape import Reorg, Upsample
from darknet2trt.model.layers.trainable import Convolutional
from darknet2trt.model.tree import Tree
from darknet2trt.options import Fork

Anchors = tuple[tuple[float, float], ...]

_MAX_ANCHOR_COUNT = 1000
_TRAINING_KEYS = """
    max jitter resize random map focal_loss rescore coord_scale object_scale noobject_scale
    class_scale mask_scale thresh absolute bias_match ignore_thresh truth_thresh iou_thresh
    iou_thresh_kind iou_loss iou_normalizer obj_normalizer cls_normalizer delta_normalizer
    uc_normalizer max_delta objectness_smooth counters_per_class label_smooth_eps show_details
"""


@dataclass(frozen=True, kw_only=True)
class Head(Layer):
    """The base class of detection heads."""

    needs_fp32 = True

    class_count: int
    box_count: int
    """The number of boxes per image."""
    nms_kind: str = "default"
    nms_beta: float | None = None
    """NMS overlap is IoU - (relative center distance) ** nms_beta. None for plain IoU."""
    tree: Tree | None = None


@dataclass(frozen=True, kw_only=True)
class AnchoredHead(Head):
    """A head whose input has the layout (anchors, fields, rows, columns)."""

    box_field_count: ClassVar[int] = 4

    anchors: Anchors
    """Widths and heights as fractions of the network's input."""


def _read_anchors(section: Section, width: int, height: int) -> Anchors:
    anchor_count = section.get_int("num", 1)
    anchor_values = section.get_float_list("anchors") if "anchors" in section else []
    available_count = max(anchor_count, len(anchor_values) // 2)
    if anchor_count > _MAX_ANCHOR_COUNT:
        cause = f"`num` must be at most {_MAX_ANCHOR_COUNT}, got {anchor_count}"
        raise section.create_error(cause, "set `num` to the number of anchors", "num")
    anchor_indices = section.get_int_list("mask") if "mask" in section else range(anchor_count)
    for anchor_index in anchor_indices:
        if not 0 <= anchor_index < available_count:
            cause = f"`mask` indices must be in [0, {available_count - 1}], got {anchor_index}"
            raise section.create_error(
                cause, "correct `mask`, or add anchors and increase `num`", "mask"
            )
    if section.state.fork.is_pytorch:  # the PyTorch forks ignore `num`
        anchor_count = max(anchor_indices) + 1
    if max(anchor_indices) >= anchor_count:
        section.add_note(
            f"has a `mask` index beyond num={anchor_count}; using the anchors as listed, whereas "
            "Darknet reads out of bounds",
            "mask",
        )
    if len(anchor_values) < 2 * anchor_count:
        section.add_note(
            f"has {len(anchor_values)} anchor values for num={anchor_count}; like Darknet, using "
            "0.5 for the missing values",
            "anchors",
        )
        anchor_values += [0.5] * (2 * anchor_count - len(anchor_values))
    return tuple(
        (anchor_values[2 * i] / width, anchor_values[2 * i + 1] / height) for i in anchor_indices
    )


def _count_boxes(
    context: ParseContext, anchor_count: int, non_class_field_count: int, class_count: int
) -> int:
    channel_count, row_count, column_count = context.get_image_shape()
    expected_channel_count = anchor_count * (non_class_field_count + class_count)
    if channel_count == expected_channel_count:
        return anchor_count * row_count * column_count
    cause = (
        f"expects {expected_channel_count} input channels ({anchor_count} anchors x "
        f"({non_class_field_count} + {class_count} classes)) but gets {channel_count}"
    )
    if context.layers and isinstance(context.layers[-1], Convolutional):
        raise context.section.create_error(
            cause,
            f"set filters={expected_channel_count} in the [convolutional] section above it",
            quoted_line=context.sections[context.index - 1].get_line("filters"),
        )
    raise context.section.create_error(cause, "check `classes`, `num` and `mask`", "classes")


def _is_sigmoid_output(context: ParseContext, layer_index: int) -> bool:
    """Return True if layer `layer_index` outputs sigmoids, possibly via range-preserving layers."""
    pending_indices = {layer_index}
    for layer in reversed(context.layers):
        if layer.index in pending_indices and layer.activation != "logistic":
            preserves_range = isinstance(
                layer, Route | Identity | ScaleChannels | MaxPool | LocalAvgPool | AvgPool | Reorg
            ) or (isinstance(layer, Upsample) and layer.stride > 0 and layer.scale == 1)
            if not preserves_range or layer.activation != "linear":
                return False
            pending_indices.update(layer.sources)
    return NETWORK_INPUT not in pending_indices


def _create_missing_sigmoid_error(section: Section) -> InputError:
    fix = "set activation=logistic in the [convolutional] section that feeds it"
    if (scale_x_y := section.get_float("scale_x_y", 1)) != 2:
        fix += (
            f". If it was trained before December 2020, also set scale_x_y={2 * scale_x_y:g}, "
            "since Darknet then doubled the offsets itself"
        )
    return section.create_error(
        "has new_coords=1 after a layer that is not logistic. Darknet applied that sigmoid itself "
        "until December 2020, and without it the scores are invalid",
        fix,
        "new_coords",
    )


@dataclass(frozen=True, kw_only=True)
class Yolo(AnchoredHead):
    """The head of YOLOv3 and later versions."""

    sections = ("yolo",)
    keys = "classes num mask anchors scale_x_y new_coords nms_kind beta_nms"
    ignored_keys = _TRAINING_KEYS + (
        "beta1 embedding_layer track_history_size sim_thresh dets_for_track dets_for_show "
        "track_ciou_norm na nc"
    )

    scale_x_y: float
    new_coords: bool
    """Whether a box size is (2 * sigmoid(x)) ** 2 instead of exp(x)."""
    applies_sigmoid: bool
    unbounded: bool
    """Whether objectness can be negative because no sigmoid is applied. Darknet drops such boxes.
    """
    corner: int
    """0 if x and y are the box center, 1 for the top left corner, -1 for the bottom right."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        _, height, width = context.network_input
        anchors = _read_anchors(section, width, height)
        is_scaled_yolov4 = context.fork is Fork.SCALED_YOLOV4
        # With new_coords, Darknet expects the previous layer to apply the sigmoid; ScaledYOLOv4
        # applies it in the head.
        expects_sigmoid = section.get_bool("new_coords")
        is_unbounded = expects_sigmoid and not _is_sigmoid_output(context, context.index - 1)
        if is_unbounded and is_scaled_yolov4:
            expects_sigmoid = is_unbounded = False
        if is_unbounded and section.state.ambiguity_policy is not AmbiguityPolicy.LITERAL:
            raise _create_missing_sigmoid_error(section)
        scale_x_y = section.get_float("scale_x_y", 1)
        if context.fork.is_pytorch:  # the PyTorch forks hard-code scale_x_y
            scale_x_y = 2 if is_scaled_yolov4 else 1
        # greedynms is not plain IoU, despite its name, and it ignores beta_nms.
        beta_by_nms_kind = {
            "default": None,
            "cornersnms": None,
            "greedynms": 0.6,
            "diounms": section.get_float("beta_nms", 0.6),
        }
        nms_kind = "default"
        if not context.fork.is_pytorch:
            nms_kind = section.get_choice("nms_kind", beta_by_nms_kind, "default", lenient=True)
        corner_by_yolo_point = {"center": 0, "left_top": 1, "right_bottom": -1}
        class_count = section.get_int("classes", 20)
        return cls(
            **context.get_layer_fields(context.input),
            class_count=class_count,
            box_count=_count_boxes(context, len(anchors), cls.box_field_count + 1, class_count),
            anchors=anchors,
            nms_kind=nms_kind,
            nms_beta=beta_by_nms_kind[nms_kind],
            scale_x_y=scale_x_y,
            new_coords=is_scaled_yolov4 or expects_sigmoid,
            applies_sigmoid=not expects_sigmoid,
            unbounded=is_unbounded,
            corner=corner_by_yolo_point[
                section.get_choice("yolo_point", corner_by_yolo_point, "center", lenient=True)
            ],
        )


@dataclass(frozen=True, kw_only=True)
class GaussianYolo(Yolo):
    """A Yolo head in which each of x, y, width and height is followed by its uncertainty."""

    sections = ("gaussian_yolo",)
    keys = "classes num mask anchors scale_x_y yolo_point nms_kind beta_nms"
    box_field_count = 8


@dataclass(frozen=True, kw_only=True)
class Region(AnchoredHead):
    """The head of YOLOv2 and YOLO9000."""

    sections = ("region",)
    keys = "classes num anchors coords softmax tree background classfix"
    ignored_keys = _TRAINING_KEYS + "log sqrt"

    class_activation: str
    """One of softmax, logistic or linear."""
    background: bool
    """Whether objectness is an extra softmax class instead of a factor of the score."""
    drops_low_objectness: bool
    """Whether objectness below 0.5 is set to 0."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        _require_four_coords(section, default=4)
        _, row_count, column_count = context.get_image_shape()
        anchors, class_count = (
            _read_anchors(section, column_count, row_count),
            section.get_int("classes", 20),
        )
        box_count = _count_boxes(context, len(anchors), 5, class_count)
        tree = context.load_tree(class_count)
        if tree:
            section.reject_flag("background", "which cannot be combined with `tree`")
        if tree and context.fork.is_pjreddie:
            section.add_note(
                "labels and scores boxes as AlexeyAB's Darknet does, by the deepest class over "
                "0.5. pjreddie's scores them by objectness",
                "tree",
            )
        default_activation = "logistic" if context.fork.is_pjreddie else "linear"
        return cls(
            **context.get_layer_fields(context.input),
            class_count=class_count,
            box_count=box_count,
            anchors=anchors,
            class_activation="softmax"
            if tree or section.get_bool("softmax")
            else default_activation,
            tree=tree,
            background=section.get_bool("background"),
            drops_low_objectness=section.get_int("classfix", 0, minimum=None) == -1,
        )


@dataclass(frozen=True, kw_only=True)
class Detection(Head):
    """YOLOv1's head. Its flat input holds all class scores, then confidences, then boxes."""

    sections = ("detection",)
    keys = "classes num side coords softmax sqrt"
    ignored_keys = _TRAINING_KEYS + "forced reorg boxes"

    side: int
    softmax: bool
    squares_sizes: bool

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        _require_four_coords(section, default=1)
        class_count, grid_size = section.get_int("classes", 1), section.get_int("side", 7)
        box_count = grid_size * grid_size * section.get_int("num", 1)
        expected_size = grid_size * grid_size * class_count + 5 * box_count
        if prod(context.input) != expected_size:
            raise section.create_error(
                f"expects {expected_size} inputs (side x side x (classes + 5 x num)) but gets "
                f"{prod(context.input)}",
                f"set output={expected_size} in the [connected] section above it",
            )
        return cls(
            **context.get_layer_fields((expected_size,)),
            class_count=class_count,
            box_count=box_count,
            side=grid_size,
            softmax=section.get_bool("softmax"),
            squares_sizes=section.get_bool("sqrt"),
        )


def _require_four_coords(section: Section, default: int) -> None:
    if (coordinate_count := section.get_int("coords", default)) != 4:
        cause = f"`coords` must be 4, got {coordinate_count}"
        raise section.create_error(
            cause, "set coords=4; other box formats are unsupported", "coords"
        )

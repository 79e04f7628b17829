"""The loaded network: its layers, its input and output signature, and its source files."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

from darknet2trt.errors import InputError
from darknet2trt.model.checksums import is_wts
from darknet2trt.model.layers import Cost, Head, Layer, Shape
from darknet2trt.model.resize_transform import ResizeTransform, compute_resize_transform
from darknet2trt.model.training_progress import TrainingProgress
from darknet2trt.options import DEFAULT_NMS, DEFAULT_THRESHOLD, Fork, ResizeMode


@dataclass(frozen=True)
class Signature:
    """The metadata needed to preprocess inputs and decode outputs. Stored in an engine's JSON."""

    channels: int
    height: int
    width: int
    fit: ResizeMode
    pad_value: float
    classes: int
    """The class count; for a network without a head, the number of output values."""
    names: tuple[str, ...]
    """Empty if there is no names file."""
    boxes: int
    """The box count per image; 0 for a network without a head."""
    nms_kind: str
    nms_beta: float | None
    parents: tuple[int, ...]
    """The parent of each class in the class tree; empty if there is no tree."""
    leaves_only: bool
    """Whether a tree classifier excludes non-leaf classes from its ranking."""
    output_shape: Shape = ()
    """Set only for a network without a head."""
    hidden_classes: tuple[int, ...] = ()
    """The IDs of the classes that the names file marks with `dont_show`."""
    threshold: float = DEFAULT_THRESHOLD
    """The default score threshold."""
    nms: float = DEFAULT_NMS
    """The default NMS threshold."""

    def __post_init__(self) -> None:
        fix = "build the engine again"
        minimums = {"channels": 1, "height": 1, "width": 1, "classes": 1, "boxes": 0}
        for field_name, minimum in minimums.items():
            if (value := getattr(self, field_name)) < minimum:
                raise InputError(
                    f"signature.{field_name} must be at least {minimum}, got {value}", fix
                )
        if not self.is_detector and prod(self.output_shape) != self.classes:
            raise InputError(
                f"signature.output_shape has {prod(self.output_shape)} elements, expected "
                f"signature.classes={self.classes}",
                fix,
            )
        for field_name in ("names", "parents"):
            if (entry_count := len(getattr(self, field_name))) not in (0, self.classes):
                raise InputError(
                    f"signature.{field_name} has {entry_count} entries, expected 0 or "
                    f"signature.classes={self.classes}",
                    fix,
                )
        for field_name in ("threshold", "nms"):
            if not 0 <= (value := getattr(self, field_name)) <= 1:
                raise InputError(f"signature.{field_name} must be in [0, 1], got {value}", fix)
        for class_id in self.hidden_classes:
            if not 0 <= class_id < self.classes:
                raise InputError(
                    f"signature.hidden_classes must be in [0, {self.classes - 1}], got {class_id}",
                    fix,
                )
        for class_id, parent_id in enumerate(self.parents):
            if not -1 <= parent_id < class_id:
                cause = (
                    f"signature.parents[{class_id}] must be in [-1, {class_id - 1}], got "
                    f"{parent_id}"
                )
                raise InputError(cause, fix)

    @property
    def input_shape(self) -> Shape:
        return self.channels, self.height, self.width

    @property
    def output_shapes(self) -> dict[str, Shape]:
        """The shape of each output tensor by name, without the batch axis."""
        if not self.is_detector:
            return {"output": self.output_shape}
        shapes: dict[str, Shape] = {"boxes": (self.boxes, 4), "scores": (self.boxes, self.classes)}
        if self.parents:  # with a class tree, the threshold applies to objectness
            shapes["objectness"] = (self.boxes,)
        return shapes

    @property
    def is_detector(self) -> bool:
        return self.boxes > 0

    @property
    def takes_alpha(self) -> bool:
        return self.channels == 4

    def get_resize_transform(self, width: int, height: int) -> ResizeTransform:
        """Return the transform from a `width` x `height` image to the network input."""
        return compute_resize_transform((width, height), (self.width, self.height), self.fit)

    def resolve_thresholds(self, threshold: float | None, nms: float | None) -> tuple[float, float]:
        """Return (`threshold`, `nms`), with this model's default in place of None."""
        return self.threshold if threshold is None else threshold, self.nms if nms is None else nms

    def get_class_names(self) -> list[str]:
        """Return the result of `get_class_name` for each class, in class ID order."""
        return list(map(self.get_class_name, range(self.classes)))

    def get_class_name(self, class_id: int) -> str:
        """Return the name of `class_id`, or its number if there are no names."""
        return self.names[class_id] if self.names else str(class_id)


@dataclass(frozen=True)
class SourceFile:
    """The absolute path and checksum of one model file."""

    path: str
    sha256: str
    """For a cfg or tree file, the digest of one of the text variants that `has_digest` accepts."""


@dataclass(frozen=True)
class Sources:
    """The files that determine a network's outputs."""

    model: SourceFile
    weights: SourceFile | None
    """None for a .wts file, which contains its weights, and for random weights."""
    trees: tuple[SourceFile, ...]
    random_weights: bool
    read_as_fork: bool = False
    """Whether the fork that the user specified parses these files non-literally."""

    def is_text(self, file: SourceFile) -> bool:
        """Return True if `file` is a cfg or tree, whose checksum ignores line endings."""
        return file != self.weights and not is_wts(Path(file.path))

    @property
    def files(self) -> list[SourceFile]:
        return [self.model, *([self.weights] if self.weights else []), *self.trees]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A validated model: its layers, its signature and its source files."""

    layers: tuple[Layer, ...]
    signature: Signature
    fork: Fork
    fork_reason: str
    fit_reason: str
    notes: tuple[str, ...]
    """Warnings about cfg lines that Darknet interprets non-literally."""
    sources: Sources
    files: tuple[Path, ...]
    """Every file that was read. No command may overwrite them."""
    training: TrainingProgress | None = None
    """None if there is no Darknet weights file."""

    @property
    def heads(self) -> list[Head]:
        """The layers whose output is decoded into boxes."""
        return [layer for layer in self.layers if isinstance(layer, Head)]

    @property
    def output_layer(self) -> Layer:
        """The layer that produces the `output` tensor of a network without a head."""
        return find_output_layer(self.layers)

    @property
    def parameters(self) -> int:
        """The number of values in the weights file."""
        return sum(layer.parameters for layer in self.layers)

    @property
    def flops(self) -> int:
        """FLOPs per image, counting 2 for each multiply-add with a weight."""
        return sum(layer.flops for layer in self.layers)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.sources.model.path}: {len(self.layers)} layers>"


def find_output_layer(layers: tuple[Layer, ...]) -> Layer:
    """Return the last layer that is not a training-only cost layer."""
    inference_layers = (layer for layer in reversed(layers) if not isinstance(layer, Cost))
    return next(inference_layers, layers[0])

"""Load a Network from a cfg or .wts file, its weights, its class names and the user's options."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError, format_option
from darknet2trt.model import cfg, file_suggestions, fork_detection, yolov5
from darknet2trt.model.checksums import compute_text_digest, is_wts
from darknet2trt.model.class_names import find_names_file, read_class_names
from darknet2trt.model.fork_support import check_fork_support
from darknet2trt.model.input_size import create_size_error
from darknet2trt.model.layer_parser import NetOptions, read_layers, read_net
from darknet2trt.model.layers import (
    Connected,
    Detection,
    Epsilon,
    Head,
    Layer,
    Local,
    Softmax,
    yolor,
)
from darknet2trt.model.layers.layer import ParseContext
from darknet2trt.model.network import Network, Signature, SourceFile, Sources, find_output_layer
from darknet2trt.model.random_weights import create_random_arrays
from darknet2trt.model.training_progress import TrainingProgress
from darknet2trt.model.weights import WeightsFile, attach_weights
from darknet2trt.options import Fork, ResizeMode, parse_size
from darknet2trt.redaction import reject_url
from darknet2trt.storage.files import PathLike, compute_sha256, read_text

logger = logging.getLogger(__name__)

_MAX_DUPLICATE_NOTES = 3


@dataclass(frozen=True)
class LoadRequest:
    """The paths of a model's files, and the user's overrides."""

    model: Path
    weights: Path | None = None
    random_weights: bool = False
    names: Path | None = None
    size: tuple[int, int] | None = None
    fit: ResizeMode | None = None
    fork: Fork | None = None
    engine_sources: Sources | None = None
    """The sources that an engine recorded, used to reload the model exactly as its build did."""

    @classmethod
    def create(
        cls,
        model: PathLike,
        weights: PathLike | None = None,
        random_weights: bool = False,
        names: PathLike | None = None,
        size: str | tuple[int, int] | None = None,
        fit: str | None = None,
        fork: str | None = None,
    ) -> "LoadRequest":
        """Validate and convert the arguments of `darknet2trt.load`."""
        for path in filter(None, (model, weights, names)):
            reject_url(path)
        return cls(
            Path(model),
            Path(weights) if weights else None,
            random_weights,
            Path(names) if names else None,
            None if size is None else parse_size(size),
            ResizeMode(fit) if fit else None,
            Fork(fork) if fork else None,
        )


def load_network(request: LoadRequest, *, structure_only: bool = False) -> Network:
    """Read and validate a model.

    With `structure_only`, the weights are optional and are not read, and a weights or names file
    that `request` does not specify is ignored, with a warning, if it is unusable.
    """
    try:
        return _read_network(request, structure_only, use_default_weights=True)
    except InputError as error:
        if not structure_only or request.weights or is_wts(request.model):
            raise
        # This raises again if the weights were not the cause.
        network = _read_network(request, structure_only, use_default_weights=False)
        _warn_about_ignored_file(request.model.with_suffix(".weights"), error)
        return network


def _warn_about_ignored_file(path: Path, error: InputError) -> None:
    logger.warning("ignoring %s, which other commands would reject: %s", path, error.cause)


def _read_network(
    request: LoadRequest, structure_only: bool, *, use_default_weights: bool
) -> Network:
    model_path = request.model
    wts_model = _read_wts(request)
    net_section, *sections = cfg.parse_cfg(
        wts_model.cfg if wts_model else _read_cfg(model_path), str(model_path)
    )
    if not sections:
        raise net_section.create_error(
            "must be followed by at least one layer section, got 0",
            "check that the file is complete",
        )
    weights_file = _open_weights_file(request) if use_default_weights and not wts_model else None
    header_version = weights_file.header.version if weights_file else None
    fork, fork_reason = (
        (request.fork, "as asked")
        if request.fork
        else fork_detection.detect_fork([net_section, *sections], header_version)
    )
    parser_state = cfg.ParserState(fork, _get_ambiguity_policy(request))
    for section in (net_section, *sections):
        section.state = parser_state
    if request.fork and not request.engine_sources:
        check_fork_support(sections, request.fork)
    net_options = read_net(net_section, request.size)
    # Only pjreddie's CPU code adds epsilon after the square root; training never does.
    epsilon = Epsilon(0, 1e-6) if fork is Fork.PJREDDIE_CPU else Epsilon(net_options.epsilon)
    context = ParseContext(
        model_path, sections, net_options.input_shape, fork, header_version, epsilon
    )
    try:
        read_layers(context)
    except InputError as error:
        raise create_size_error(context, error) from None
    layers = (
        _apply_weights_layout(request, context, weights_file)
        if weights_file
        else tuple(context.layers)
    )

    weights_source = None
    if not structure_only:
        if weights_file:
            array_source, digest = weights_file.read(layers)
            weights_source = SourceFile(str(weights_file.path.absolute()), digest)
        elif request.random_weights:
            array_source = create_random_arrays(layers)
        elif wts_model:
            array_source = wts_model.get_array
        else:
            raise file_suggestions.create_missing_weights_error(
                model_path, partial(_is_weights_file_compatible, layers)
            )
        layers = attach_weights(
            layers, array_source, str(weights_file.path if weights_file else model_path)
        )

    notes = _deduplicate_notes(
        [note for section in (net_section, *sections) for note in section.notes]
    )
    resize_mode, resize_mode_reason = _select_resize_mode(request, net_options, context)
    signature = _create_signature(layers, net_options, resize_mode, fork)
    input_paths = [model_path, *([weights_file.path] if weights_file else []), *context.tree_files]
    names_path = request.names or model_path.with_suffix(".names")
    if request.names or names_path.exists():
        input_paths.append(names_path)
        if not request.engine_sources:  # an engine stores its own class names
            try:
                input_paths.append(find_names_file(names_path))
                signature = replace_class_names(signature, names_path)
            except InputError as error:
                if request.names or not structure_only:
                    raise
                _warn_about_ignored_file(names_path, error)
    elif not request.engine_sources and (
        hint := file_suggestions.get_names_hint(model_path, signature.classes)
    ):
        logger.warning("%s", hint)
    for note in notes:
        logger.warning("%s", note)
    sources = Sources(
        SourceFile(str(model_path.absolute()), compute_sha256(model_path))
        if wts_model
        else _create_text_source(model_path),
        weights_source,
        tuple(map(_create_text_source, context.tree_files)),
        request.random_weights,
        parser_state.has_fork_deviation,
    )
    return Network(
        layers,
        signature,
        fork,
        fork_reason,
        resize_mode_reason,
        tuple(notes),
        sources,
        tuple(input_paths),
        TrainingProgress.from_net_section(net_section, weights_file.header.images_seen)
        if weights_file
        else None,
    )


def _get_ambiguity_policy(request: LoadRequest) -> cfg.AmbiguityPolicy:
    if request.engine_sources and not request.engine_sources.read_as_fork:
        return cfg.AmbiguityPolicy.LITERAL
    return cfg.AmbiguityPolicy.FOLLOW_FORK if request.fork else cfg.AmbiguityPolicy.ERROR


def _create_text_source(path: Path) -> SourceFile:
    return SourceFile(str(path.absolute()), compute_text_digest(path))


def _read_cfg(path: Path) -> str:
    if path.suffix.lower() == ".weights":
        raise InputError(
            f"{path} is a weights file, not a cfg", "pass the cfg first, then the weights"
        )
    if path.suffix.lower() in (".onnx", ".engine"):
        cause = f"{path} is a converted model, expected a .cfg or .wts file"
        raise InputError(cause, "pass the .cfg or .wts file that it was converted from")
    if path.suffix.lower() == ".pt":
        raise InputError(f"{path} is a PyTorch checkpoint", "see docs/yolov5.md to create a .wts")
    return read_text(path, "cfg file", max_megabytes=limits.MAX_CFG_MEGABYTES, errors="replace")


def _read_wts(request: LoadRequest) -> yolov5.ImportedModel | None:
    if not is_wts(request.model):
        return None
    if request.weights:
        cause = f"{request.model} contains its own weights, but got {request.weights} too"
        raise InputError(cause, "omit the weights file")
    return yolov5.import_model(request.model, request.size)


def _open_weights_file(request: LoadRequest) -> WeightsFile | None:
    if request.random_weights:
        if request.weights:
            option = format_option("random_weights", True)
            cause = f"{option} cannot be combined with the weights file {request.weights}"
            raise InputError(cause, "pass only one of them")
        return None
    weights_path = request.weights or request.model.with_suffix(".weights")
    return WeightsFile.open(weights_path) if request.weights or weights_path.exists() else None


def _is_weights_file_compatible(layers: tuple[Layer, ...], weights_path: Path) -> bool:
    try:
        return WeightsFile.open(weights_path).match_layout(layers) is not None
    except InputError:
        return False


def _apply_weights_layout(
    request: LoadRequest, context: ParseContext, weights_file: WeightsFile
) -> tuple[Layer, ...]:
    """Return the layers, configured for the arrays that `weights_file` stores."""
    layers = weights_file.match_layout(tuple(context.layers))
    if layers is None:
        for layer in context.layers:
            if request.size and isinstance(layer, Connected | Local):
                width, height = request.size
                cause = (
                    f"the weights do not match the input size {width}x{height}: the parameter "
                    f"count of {layer} depends on the size"
                )
                raise InputError(cause, f"omit {format_option('size')}")
        raise weights_file.create_mismatch_error(context.layers, request.model)
    for layer in layers:
        if isinstance(layer, yolor.ImplicitAdd) and not layer.is_stored:
            context.sections[layer.index].resolve_fork_deviation(
                list(Fork),
                f"has trained values that are missing from {weights_file.path}. YOLOR's "
                "save_weights omits them, and loading such a file leaves the layer untrained",
                "change save_weights to write each `module.implicit` in layer order, or pass "
                f"{format_option('fork', 'scaled-yolov4')} to run the model without them",
            )
    return layers


def _deduplicate_notes(notes: Sequence[str]) -> list[str]:
    """Collapse a note that repeats in many layers into one note with a count."""
    notes_by_text: dict[str, list[str]] = {}
    for note in notes:
        notes_by_text.setdefault(note.partition(": [")[2], []).append(note)
    unique_notes = []
    for duplicates in notes_by_text.values():
        exceeds_limit = len(duplicates) > _MAX_DUPLICATE_NOTES
        unique_notes += (
            [f"{duplicates[0]} (and {len(duplicates) - 1} more occurrences)"]
            if exceeds_limit
            else duplicates
        )
    return unique_notes


def _select_resize_mode(
    request: LoadRequest, net_options: NetOptions, context: ParseContext
) -> tuple[ResizeMode, str]:
    if request.fit:
        return request.fit, "as asked"
    if any(isinstance(layer, Detection) for layer in context.layers):
        return ResizeMode.STRETCH, "as every Darknet does for YOLOv1"
    if net_options.letter_box:
        return ResizeMode.LETTERBOX, "the model has letter_box=1"
    if context.fork.is_pytorch:
        return ResizeMode.LETTERBOX, "as the PyTorch projects do"
    if context.fork.is_pjreddie:
        return ResizeMode.LETTERBOX, "as pjreddie's Darknet does"
    if context.version == fork_detection.PJREDDIE_VERSION and not request.fork:
        return ResizeMode.LETTERBOX, "the weights header is 0.2.0, pjreddie's"
    if any(isinstance(layer, Head) for layer in context.layers):
        return ResizeMode.STRETCH, "as AlexeyAB's Darknet does for detectors"
    return ResizeMode.CROP, "as AlexeyAB's Darknet does for classifiers"


def _create_signature(
    layers: tuple[Layer, ...], net_options: NetOptions, resize_mode: ResizeMode, fork: Fork
) -> Signature:
    heads = [layer for layer in layers if isinstance(layer, Head)]
    # The last head sets the NMS parameters for all heads.
    last_layer = heads[-1] if heads else find_output_layer(layers)
    tree = last_layer.tree if isinstance(last_layer, Head | Softmax) else None
    channels, height, width = net_options.input_shape
    return Signature(
        channels=channels,
        height=height,
        width=width,
        fit=resize_mode,
        pad_value=net_options.pad_value,
        classes=heads[-1].class_count if heads else prod(last_layer.shape),
        names=(),
        boxes=sum(head.box_count for head in heads),
        nms_kind=heads[-1].nms_kind if heads else "default",
        nms_beta=heads[-1].nms_beta if heads else None,
        parents=tree.parents if tree else (),
        leaves_only=bool(tree) and not heads and fork.is_pjreddie,
        output_shape=() if heads else last_layer.shape,
    )


def replace_class_names(signature: Signature, names_path: PathLike | None) -> Signature:
    """Return `signature` with the class names from `names_path` (names or `.data` file), if set."""
    if names_path is None:
        return signature
    resolved_path, is_classifier = find_names_file(Path(names_path)), not signature.is_detector
    names, hidden_classes = read_class_names(
        resolved_path, signature.classes, is_classifier=is_classifier
    )
    return replace(signature, names=names, hidden_classes=() if is_classifier else hidden_classes)

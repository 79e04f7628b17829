"""Parse cfg sections into layers. Every section and key is either supported or rejected."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from darknet2trt import limits
from darknet2trt.errors import format_option, format_suggestion
from darknet2trt.model import layers
from darknet2trt.model.cfg import Section
from darknet2trt.model.cfg_keys import MAX_SUGGESTION_COUNT, check_keys
from darknet2trt.model.layers import NETWORK_INPUT, Head, Layer, Shape
from darknet2trt.model.layers.layer import LAYERS_BY_SECTION, ParseContext, format_shape

RECURRENT_SECTIONS = ("rnn", "gru", "lstm", "crnn", "conv_lstm", "history")

NET_KEYS = "width height channels inputs letter_box letter_box_value batch_normalize_epsilon"
_NET_IGNORED_KEYS = """
    batch subdivisions max_batches max_epochs seen learning_rate learning_rate_min momentum decay
    policy burn_in power step steps scale scales seq_scales gamma sgdr_cycle sgdr_mult adam B1 B2
    eps time_steps track augment_speed sequential_subdivisions try_fix_nan weights_reject_freq
    equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels ema_alpha
    use_cuda_graph loss_scale dynamic_minibatch optimized_memory workspace_size_limit_MB max_crop
    min_crop max_ratio min_ratio center clip flip blur gaussian_noise mixup cutmix mosaic
    mosaic_bound contrastive contrastive_jit_flip contrastive_color unsupervised label_smooth_eps
    resize_step attention adversarial_lr max_chart_loss angle aspect saturation exposure hue
    notruth random show_receptive_field
"""


@dataclass(frozen=True)
class NetOptions:
    """The [net] options that affect inference. `pad_value` is in [0, 1]."""

    input_shape: Shape
    letter_box: bool
    pad_value: float
    epsilon: float


def read_net(section: Section, input_size: tuple[int, int] | None) -> NetOptions:
    """Parse the [net] section. `input_size`, as (width, height), overrides the cfg's input size."""
    unknown_keys = section.find_unknown_keys(NET_KEYS.split(), _NET_IGNORED_KEYS.split())
    for key in unknown_keys[:MAX_SUGGESTION_COUNT]:
        suggestion = format_suggestion(key, NET_KEYS.split() + _NET_IGNORED_KEYS.split())
        section.add_note(
            f"has the unknown key `{key[:40]}`{suggestion}; like Darknet, ignoring it", key
        )
    if "inputs" in section and "width" not in section:
        input_shape = section.get_int("inputs", 0), 1, 1
    else:
        for key in ("channels",) if input_size else ("width", "height", "channels"):
            _require_key(section, key, unknown_keys)
        width, height = input_size or (section.get_int("width", 0), section.get_int("height", 0))
        input_shape = section.get_int("channels", 0), height, width
    if prod(input_shape) > limits.MAX_TENSOR_ELEMENTS:
        cause = (
            f"has a {format_shape(input_shape)} input, over {limits.MAX_TENSOR_ELEMENTS:,} values"
        )
        raise section.create_error(cause, "use a smaller input size", "width")
    is_pytorch = section.state.fork.is_pytorch
    epsilon = section.get_float("batch_normalize_epsilon", 1e-4 if is_pytorch else 1e-5)
    if epsilon < 1e-30:
        cause = f"`batch_normalize_epsilon` must be at least 1e-30, got {epsilon:g}"
        fix = "Darknet uses 0.00001, and YOLOv5 0.001"
        raise section.create_error(cause, fix, "batch_normalize_epsilon")
    pad_value = section.get_float("letter_box_value", 114 if is_pytorch else 127.5)
    if not 0 <= pad_value <= 255:
        cause = f"`letter_box_value` must be in [0, 255], got {pad_value:g}"
        raise section.create_error(cause, "use a gray level from 0 to 255", "letter_box_value")
    return NetOptions(input_shape, section.get_bool("letter_box"), pad_value / 255, epsilon)


def _require_key(section: Section, key: str, unknown_keys: list[str]) -> None:
    if key not in section:
        misspelled_key = next(
            (unknown_key for unknown_key in unknown_keys if format_suggestion(unknown_key, [key])),
            None,
        )
        suggestion = format_suggestion(misspelled_key or "", [key])
        cause = f"is missing the required key `{key}`{suggestion}"
        raise section.create_error(cause, f"add a `{key}=` line", misspelled_key)


def read_layers(context: ParseContext) -> None:
    """Parse and validate `context.sections`, appending each layer to `context.layers`."""
    if len(context.sections) > limits.MAX_LAYER_COUNT:
        cause = f"exceeds the limit of {limits.MAX_LAYER_COUNT:,} layers"
        raise context.sections[limits.MAX_LAYER_COUNT].create_error(
            cause, "check that this is the right file"
        )
    layer_types = [_get_layer_type(section) for section in context.sections]
    check_keys(context.sections, layer_types)
    parameter_count = 0
    for section, layer_type in zip(context.sections, layer_types, strict=True):
        context.layers.append(layer_type.read(context))
        _check_source_layers(context.layers[-1], context, section)
        parameter_count += context.layers[-1].parameters
        if parameter_count > limits.MAX_PARAMETER_COUNT:
            cause = f"takes the model over the limit of {limits.MAX_PARAMETER_COUNT:,} parameters"
            raise section.create_error(cause, "check the layer's `filters`, `size` or `output`")
    _check_heads(context.layers, context.sections)


def _get_layer_type(section: Section) -> type[Layer]:
    if section.name in RECURRENT_SECTIONS:
        raise section.create_error(
            "is a recurrent layer: it keeps state between frames",
            "use a feed-forward model; an engine processes each image independently",
        )
    if section.name not in LAYERS_BY_SECTION:
        suggestion = format_suggestion(section.name, LAYERS_BY_SECTION)
        fix = "see docs/layers.md for the layers that are supported"
        raise section.create_error(f"is not a supported layer{suggestion}", fix)
    return LAYERS_BY_SECTION[section.name]


def _check_source_layers(layer: Layer, context: ParseContext, section: Section) -> None:
    source_layers = [context.layers[index] for index in layer.sources if index != NETWORK_INPUT]
    if any(isinstance(source_layer, layers.Region) for source_layer in source_layers) and not (
        context.fork.is_pjreddie or isinstance(layer, layers.Cost)
    ):
        raise section.create_error(
            "reads the output of a [region], whose memory layout differs between forks",
            "route from the layer before the [region], or pass "
            f"{format_option('fork', 'pjreddie')} if that fork trained the model",
        )
    if context.fork.is_pytorch and not isinstance(layer, layers.Implicit):
        for source_layer in source_layers:
            if isinstance(source_layer, Head):
                cause = f"reads {source_layer}, which in PyTorch is an identity layer"
                raise section.create_error(cause, "route from the layer before the [yolo]")


def _check_heads(all_layers: Sequence[Layer], sections: Sequence[Section]) -> None:
    heads = [layer for layer in all_layers if isinstance(layer, Head)]
    for head in heads[1:]:
        if head.class_count != heads[0].class_count:
            raise sections[head.index].create_error(
                f"`classes` must equal {heads[0].class_count}, as in "
                f"{heads[0]}, got {head.class_count}",
                "set the same `classes` in every head",
                "classes",
            )
        if bool(head.tree) != bool(heads[0].tree):
            cause = f"has {'a' if head.tree else 'no'} `tree`, unlike {heads[0]}"
            raise sections[head.index].create_error(cause, "set `tree` in every head, or in none")

"""The sections, keys and activations of each fork, to reject a cfg that a named fork lacks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from darknet2trt.errors import InputError, format_option
from darknet2trt.model.cfg import Section
from darknet2trt.model.cfg_keys import find_unknown_keys
from darknet2trt.model.layers.layer import LAYERS_BY_SECTION
from darknet2trt.options import Fork

_MAX_LISTED_FEATURES = 10


@dataclass(frozen=True)
class _Support:
    """What a fork implements. Each string is a whitespace-separated list."""

    sections: str
    missing_keys: Mapping[str, str]
    """By section, the keys that darknet2trt would apply and the fork does not."""
    missing_activations: str = ""
    """Empty for a PyTorch fork, whose fallback `read_activation` reproduces."""


# [focus] is darknet2trt's own extension, so it contradicts no fork.
_COMMON_SECTIONS = "convolutional conv maxpool max route shortcut upsample dropout yolo focus"
_DARKNET_SECTIONS = f"{_COMMON_SECTIONS} connected conn avgpool avg softmax soft cost region"
_LEGACY_SECTIONS = "reorg local detection crop activation batchnorm normalization lrn"
_ALEXEYAB_SECTIONS = "reorg3d local_avgpool local_avg sam scale_channels gaussian_yolo contrastive"
_PYTORCH_SECTIONS = f"{_COMMON_SECTIONS} route_lhalf"

_ALEXEYAB_CONVOLUTION_KEYS = "dilation antialiasing cbn share_index bin_output"
_ALEXEYAB_POOLING_KEYS = "stride_x stride_y antialiasing maxpool_depth"
_PYTORCH_MISSING_KEYS = {
    "convolutional": f"{_ALEXEYAB_CONVOLUTION_KEYS} padding dontloadscales flipped xnor binary",
    "maxpool": f"{_ALEXEYAB_POOLING_KEYS} padding",
    "local_avgpool": "stride_x stride_y padding",
    "route": "groups group_id",
    "shortcut": "alpha beta",
    "upsample": "scale",
    "scale_channels": "scale_wh",
    "reorg": "reverse flatten extra",
}

_PJREDDIE = _Support(
    f"{_DARKNET_SECTIONS} {_LEGACY_SECTIONS} deconvolutional deconv logistic l2norm",
    {
        "convolutional": f"{_ALEXEYAB_CONVOLUTION_KEYS} stride_x stride_y",
        "maxpool": _ALEXEYAB_POOLING_KEYS,
        "route": "groups group_id",
        "shortcut": "weights_type",
        "yolo": "scale_x_y new_coords nms_kind",
        "region": "classfix",
    },
    """
    relu6 revleaky gelu swish silu mish hard_mish normalize_channels normalize_channels_softmax
    normalize_channels_softmax_maxval
    """,
)
_SUPPORT_BY_FORK = {
    Fork.PJREDDIE: _PJREDDIE,
    Fork.PJREDDIE_CPU: _Support(
        _PJREDDIE.sections,
        # Only the GPU code binarizes the kernel.
        {
            **_PJREDDIE.missing_keys,
            "convolutional": f"{_PJREDDIE.missing_keys['convolutional']} binary",
        },
        _PJREDDIE.missing_activations,
    ),
    Fork.ALEXEYAB: _Support(
        f"{_DARKNET_SECTIONS} {_LEGACY_SECTIONS} {_ALEXEYAB_SECTIONS} implicit empty silence",
        {"reorg": "flatten extra", "region": "background"},
        "silu",
    ),
    Fork.HANK_AI: _Support(
        f"{_DARKNET_SECTIONS} {_ALEXEYAB_SECTIONS}",
        {"shortcut": "alpha beta", "region": "background"},
        "silu",
    ),
    Fork.ULTRALYTICS: _Support(_PYTORCH_SECTIONS, {**_PYTORCH_MISSING_KEYS, "yolo": "new_coords"}),
    Fork.SCALED_YOLOV4: _Support(
        f"""
        {_PYTORCH_SECTIONS} route2 route3 reorg avgpool local_avgpool silence sam scale_channels
        implicit_add implicit_mul implicit_cat implicit_add_2d implicit_mul_2d implicit_cat_2d
        shift_channels control_channels select_channels alternate_channels shift_channels_2d
        control_channels_2d select_channels_2d alternate_channels_2d
        """,
        _PYTORCH_MISSING_KEYS,
    ),
}

_NEUTRAL_VALUES: dict[str, object] = {
    **dict.fromkeys(("dilation", "groups", "alpha", "beta", "scale", "scale_x_y"), 1),
    **dict.fromkeys(("share_index", "stride_x", "stride_y")),
    "nms_kind": "default",
    "weights_type": "none",
}
"""The value for which a key has no effect, or None if there is none. For other keys it is 0."""


def check_fork_support(sections: Sequence[Section], fork: Fork) -> None:
    """Raise InputError if the layer `sections` use a feature that `fork` does not implement.

    Either another fork trained the model or `fork` ignored the feature, and only the user knows.
    """
    causes: dict[str, str] = {}
    for section, key, feature in _iter_missing_features(sections, fork):
        cause = f"needs {feature}, which the fork {fork} does not implement"
        causes.setdefault(feature, section.format_message(cause, key))
    if not causes:
        return
    supporting_forks = [
        format_option("fork", str(other_fork))
        for other_fork in Fork
        if other_fork is not Fork.PJREDDIE_CPU
        and not any(_iter_missing_features(sections, other_fork))
    ]
    raise InputError(
        "\n".join(list(causes.values())[:_MAX_LISTED_FEATURES]),
        f"specify the fork that trained the model ({' or '.join(supporting_forks)}), or "
        f"{_get_edit_hint(fork)}"
        if supporting_forks
        else f"omit {format_option('fork')}, or {_get_edit_hint(fork)}",
    )


def _get_edit_hint(fork: Fork) -> str:
    hint = "edit the cfg to match the training"
    if fork.is_pytorch or fork is Fork.HANK_AI:
        return hint
    return f"{hint}: {fork} ignores an unknown key, and runs an unknown activation as relu"


def _iter_missing_features(
    sections: Sequence[Section], fork: Fork
) -> Iterator[tuple[Section, str | None, str]]:
    """Yield (section, key, description) for each feature of `sections` that `fork` lacks."""
    support = _SUPPORT_BY_FORK[fork]
    for section in sections:
        if not (layer_type := LAYERS_BY_SECTION.get(section.name)):
            continue  # `read_layers` reports it
        if section.name not in support.sections.split():
            yield section, None, f"the section type `{section.name}`"
            continue
        layer_name = layer_type.sections[0]
        for key in support.missing_keys.get(layer_name, "").split():
            if key in section and not _is_neutral(section, key, layer_name):
                yield section, key, f"the key `{key}`"
        if fork.is_pytorch or fork is Fork.HANK_AI:  # these abort on any unknown key
            for key in find_unknown_keys(section, layer_type):
                yield section, key, f"the key `{key[:40]}`"
        activation = section.get_line("activation").value.lower()
        if activation in support.missing_activations.split():
            alias_note = " (`swish` in AlexeyAB's Darknet)" if activation == "silu" else ""
            yield section, "activation", f"the activation `{activation}`{alias_note}"
        if fork.is_pjreddie and layer_name == "shortcut" and "," in section.get_line("from").value:
            yield section, "from", "a list of layers in `from`"
        if fork.is_pytorch and layer_name == "convolutional" and "stride" in section:
            for key in ("stride_x", "stride_y"):
                if key in section:
                    yield section, key, f"`{key}` in combination with `stride`"


def _is_neutral(section: Section, key: str, layer_name: str) -> bool:
    """Return True if the value of `key` gives the same result as omitting it."""
    if key == "padding" and layer_name != "convolutional":
        return False  # a pooling layer's default padding depends on its size
    value: str | float = section.get_line(key).value
    with suppress(ValueError):
        value = float(value)
    return value == _NEUTRAL_VALUES.get(key, 0)

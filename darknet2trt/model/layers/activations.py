"""Parse and validate the values of `activation=`."""

import re

from darknet2trt.errors import format_option, format_suggestion
from darknet2trt.model.cfg import Section
from darknet2trt.options import Fork

COMMON_ACTIVATIONS = (
    "linear",
    "relu",
    "relu6",
    "leaky",
    "revleaky",
    "relie",
    "ramp",
    "logistic",
    "loggy",
    "tanh",
    "elu",
    "selu",
    "gelu",
    "hardtan",
    "lhtan",
    "plse",
    "stair",
)
SHORTCUT_ACTIVATIONS = (*COMMON_ACTIVATIONS, "swish", "mish")
CROSS_CHANNEL_ACTIVATIONS = (
    "normalize_channels",
    "normalize_channels_softmax",
    "normalize_channels_softmax_maxval",
)
CONVOLUTION_ACTIVATIONS = (*SHORTCUT_ACTIVATIONS, "hard_mish", *CROSS_CHANNEL_ACTIVATIONS)

PYTORCH_ACTIVATIONS = {
    Fork.ULTRALYTICS: ("linear", "leaky", "swish", "mish"),
    Fork.SCALED_YOLOV4: ("linear", "leaky", "swish", "mish", "logistic", "silu"),
}
"""The PyTorch forks apply these only after convolutions, and treat any other name as linear."""

_SYNONYMS = {
    "sigmoid": "logistic",
    "leakyrelu": "leaky, if its slope is 0.1",
    "hardtanh": "hardtan",
}
_UNSUPPORTED_ACTIVATIONS = (
    "hardswish",
    "hswish",
    "hardsigmoid",
    "hsigmoid",
    "prelu",
    "rrelu",
    "frelu",
    "celu",
)

_SILU_NOTE = (
    "has activation=silu, read as SiLU (swish). Darknet itself would run it as relu, so write "
    "activation=relu if Darknet trained this exact cfg"
)


def read_activation(
    section: Section, default: str, allowed_activations: tuple[str, ...] = COMMON_ACTIVATIONS
) -> str:
    """Return the activation as the fork interprets it. It must be in `allowed_activations`."""
    fork = section.state.fork
    if fork.is_pytorch and section.name in ("shortcut", "sam", "scale_channels"):
        return "linear"
    fallback = "linear" if fork.is_pytorch else "relu"
    name = section.get_name("activation", default, fallback=fallback)
    if (
        fork.is_pytorch
        and name in (*allowed_activations, "silu")
        and name not in PYTORCH_ACTIVATIONS[fork]
    ):
        cause = f"has activation={name}, for which the code of {fork} applies no activation"
        fix = f"if that code trained it unchanged, pass {format_option('fork', str(fork))}"
        if section.resolve_fork_deviation([fork], cause, fix, "activation"):
            return "linear"
    if name.lower() == "silu":
        if not fork.is_pytorch:
            section.add_note(_SILU_NOTE, "activation")
        name = "swish"
    if name in allowed_activations:
        return name
    if name in CONVOLUTION_ACTIVATIONS:
        raise section.create_error(
            f"has activation={name}, for which Darknet outputs only zeros in this layer type",
            "use another activation here, and train again",
            "activation",
        )
    framework_name = f"the code of {fork}" if fork.is_pytorch else "Darknet"
    normalized_name = re.sub(r"[\W_]", "", name.lower())
    suggestion, alternative = format_suggestion(name, allowed_activations), "correct the name"
    if normalized_name in _SYNONYMS:
        suggestion, alternative = "", f"write Darknet's name for it, {_SYNONYMS[normalized_name]}"
    elif normalized_name in _UNSUPPORTED_ACTIVATIONS:  # a different function with a similar name
        suggestion, alternative = "", "the model is unsupported: Darknet has no such activation"
    raise section.create_error(
        f"has the unknown activation `{name[:40]}`{suggestion}",
        f"if {framework_name} trained this exact cfg, it ran the "
        f"layer as {fallback}, so write activation={fallback}; otherwise {alternative}",
        "activation",
    )

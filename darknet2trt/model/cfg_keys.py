"""Validate the keys of layer sections: unsupported, ignored and unknown keys."""

from collections.abc import Sequence

from darknet2trt.errors import InputError, format_option, format_suggestion
from darknet2trt.model.cfg import AmbiguityPolicy, Section
from darknet2trt.model.layers import Layer

ANY_LAYER_UNSUPPORTED_KEYS = {
    "dontload": "so Darknet leaves its weights random",
    "numload": "so Darknet leaves some of its filters random",
}
_ANY_LAYER_IGNORED_KEYS = """
    stopbackward onlyforward dont_update burnin_update train_only_bn learning_rate clip smooth
    truth dontsave dontloadscales show_receptive_field stream wait_stream sparse
"""
_KEY_ALIASES = {
    "stridew": "stride_x",
    "stridex": "stride_x",
    "stridewidth": "stride_x",
    "strideh": "stride_y",
    "stridey": "stride_y",
    "strideheight": "stride_y",
}
"""Maps other programs' keys (lowercase, without underscores) to Darknet's."""

MAX_SUGGESTION_COUNT = 100  # fuzzy matching is slow, and a real cfg never needs more
_MAX_LISTED_KEYS = 20


def check_keys(sections: Sequence[Section], layer_types: Sequence[type[Layer]]) -> None:
    """Reject all unknown keys in one error, or delete them if the user specified a fork."""
    sections_by_unknown_key: dict[tuple[type[Layer], str], list[Section]] = {}
    for section, layer_type in zip(sections, layer_types, strict=True):
        unsupported_keys = {**ANY_LAYER_UNSUPPORTED_KEYS, **layer_type.unsupported_keys}
        for key, reason in unsupported_keys.items():
            section.reject_flag(key, reason)
        for key in find_unknown_keys(section, layer_type):
            sections_by_unknown_key.setdefault((layer_type, key), []).append(section)

    causes, replacements = [], {}
    for (layer_type, key), key_sections in list(sections_by_unknown_key.items())[
        :MAX_SUGGESTION_COUNT
    ]:
        first_section = key_sections[0]
        darknet_key = _KEY_ALIASES.get(key.lower().replace("_", ""), key)
        if darknet_key in layer_type.keys.split():
            replacements[key] = f"`{darknet_key}` for `{key[:40]}`"
        suggestion = format_suggestion(darknet_key, _get_known_keys(layer_type))
        cause = f"has the unknown key `{key[:40]}`{suggestion}"
        if len(key_sections) > 1:
            cause += f" (and {len(key_sections) - 1} more occurrences)"
        if first_section.state.ambiguity_policy is AmbiguityPolicy.ERROR:
            causes.append(first_section.format_message(cause, key))
        else:
            first_section.add_note(f"{cause}; like Darknet, ignoring it", key)
    if causes:
        if len(sections_by_unknown_key) > _MAX_LISTED_KEYS:
            causes[_MAX_LISTED_KEYS:] = [
                f"and {len(sections_by_unknown_key) - _MAX_LISTED_KEYS} more unknown keys"
            ]
        fork = sections[0].state.fork
        remedy = (
            "delete it"  # the PyTorch forks abort on an unknown key
            if fork.is_pytorch
            else f"pass {format_option('fork', str(fork))} to ignore it too"
        )
        raise InputError(
            "\n".join(causes),
            "if the program that trained the model used such a key, write "
            f"{' and '.join(replacements.values()) or 'the equivalent Darknet key'}. If Darknet "
            f"trained this exact cfg, it ignored the key: {remedy}. The two choices give "
            "different results",
        )
    for (_, key), key_sections in sections_by_unknown_key.items():
        for section in key_sections:
            del section.options[key]  # parsers shared between layer types must not read it


def find_unknown_keys(section: Section, layer_type: type[Layer]) -> list[str]:
    """Return the keys of `section` that no fork defines for `layer_type`."""
    return [
        key
        for key in section.find_unknown_keys(
            _get_known_keys(layer_type), ANY_LAYER_UNSUPPORTED_KEYS, layer_type.unsupported_keys
        )
        if (key, section.get_line(key).value) != ("activation", "linear")
    ]


def _get_known_keys(layer_type: type[Layer]) -> list[str]:
    return f"{layer_type.keys} {layer_type.ignored_keys} {_ANY_LAYER_IGNORED_KEYS}".split()

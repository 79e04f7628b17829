"""Exception classes, and functions that format error messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# The keywords that have a CLI flag. Any other `key=value` in a message is the user's text.
# Numbers are matched only for keywords that are not also cfg keys, unlike `size` or `batch`.
_NUMERIC_KEYWORDS = "bit_depth|budget|device|frame_stride|nms|reconnect|score|seconds|threshold"
_OTHER_KEYWORDS = (
    "agnostic_nms|annotations|batch|best_class|calibrate|capture_options?|check|classes|"
    "compare_preprocessing|fit|fork|format|gpu_decode|image|images|json|latest|model|names|"
    "no_check|no_optimize|optimize|output|plot|precision|random_weights|reference|reorg|rewrite|"
    "save|size|skip_unknown|target|tensorrt|weights|yolo_labels"
)
_QUOTED_TEXT_OR_OPTION = re.compile(
    rf"""
    ^\ *[0-9]+\ \|\ .*  # a cfg line after its line number
    | \boption\ `(?P<name>{_NUMERIC_KEYWORDS}|{_OTHER_KEYWORDS})`
    | `[^`\n]*`
    | (?<![^\s(])  # an option is a whole word, not part of a path or a URL
      (?P<keyword>(?P<numeric>{_NUMERIC_KEYWORDS})|{_OTHER_KEYWORDS})=
      (?P<value>\.\.\.|True|False|"(?s:.*?)"|(?(numeric)-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?|(?!)))
      (?=[,;:.?)]*(?:\s|$))
    """,
    re.MULTILINE | re.VERBOSE,
)


class Error(Exception):
    """An error that the user can fix. The CLI prints it without a traceback.

    Attributes:
        cause: A description of the error.
        fix: A description of how to fix the error.
        exit_status: The CLI's exit status for this error.
    """

    exit_status = 1

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\nhelp: {self.fix}"


class CheckError(Error):
    """A result differs from the reference, or is not finite."""


class InputError(Error):
    """A file, an argument or an array is invalid."""

    exit_status = 2


class MachineError(Error):
    """A required resource is missing: a GPU, TensorRT, a compiler, memory or disk space."""

    exit_status = 3


def format_option(keyword: str, value: str | float | bool | None = None) -> str:
    """Return an option as a keyword argument: `precision="fp32"`, or `precision=...`."""
    if value is None:
        return f"{keyword}=..."
    return f'{keyword}="{value}"' if isinstance(value, str) else f"{keyword}={value}"


def format_option_name(keyword: str) -> str:
    """Return an option as the subject of a sentence: "option `bit_depth`"."""
    return f"option `{keyword}`"


def convert_options_to_flags(message: str) -> str:
    """Replace each formatted option in `message` with its flag: `--precision fp32`.

    Converts the results of `format_option` and `format_option_name`. Quoted cfg lines, other text
    in backticks, paths and URLs are not changed.
    """

    def format_flag(match: re.Match[str]) -> str:
        if match["name"]:
            # The flag is singular, since it is repeated for each option.
            return f"--{match['name'].replace('_', '-').replace('-options', '-option')}"
        if not match["keyword"]:
            return match[0]
        flag, value = match["keyword"].replace("_", "-"), match["value"]
        if value == "False":
            return f"--no-{flag}"
        if value in ("...", "True"):
            return f"--{flag}"
        argument = value[1:-1] if value.startswith('"') else value
        return f"--{flag} {argument}"

    return _QUOTED_TEXT_OR_OPTION.sub(format_flag, message)


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" suffix with the closest of `candidates`, or "" if none is close."""
    close_matches = get_close_matches(word[:100].lower(), sorted(candidates), n=1, cutoff=0.7)
    return f" (did you mean `{close_matches[0]}`?)" if close_matches else ""


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters in `text`, such as terminal control codes and newlines."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

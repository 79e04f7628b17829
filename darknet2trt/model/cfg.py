"""Parse cfg syntax into sections of `key=value` lines, with line numbers for error messages."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from darknet2trt.errors import InputError, format_option, format_suggestion
from darknet2trt.options import Fork

_NUMBER_PATTERN = re.compile(
    r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,3})?"
)
_MAX_MAGNITUDE = 2**31 - 1
_MAX_QUOTE_LENGTH = 100

LENIENT_FORKS = (Fork.PJREDDIE, Fork.PJREDDIE_CPU, Fork.ALEXEYAB)
"""Forks that treat an inline comment as part of the value, and parse any text as a number."""


class AmbiguityPolicy(Enum):
    """How to handle a line that some forks parse non-literally."""

    ERROR = auto()
    FOLLOW_FORK = auto()
    """The user specified the fork that trained the model."""
    LITERAL = auto()
    """Parse literally, because an existing engine was built that way."""


@dataclass
class ParserState:
    """The parser settings and status that all sections of one cfg share."""

    fork: Fork = Fork.ALEXEYAB
    ambiguity_policy: AmbiguityPolicy = AmbiguityPolicy.ERROR
    has_fork_deviation: bool = False
    """Whether following `fork` changed the literal meaning of the model files."""


@dataclass(frozen=True)
class Line:
    """One cfg line: its 1-based `number`, raw `text`, and parsed `value` and `comment`."""

    number: int
    text: str
    value: str = ""
    comment: str = ""

    def format_excerpt(self) -> str:
        """Return the line number and truncated text, for an error message."""
        return f"  {self.number} | {self.text.strip()[:_MAX_QUOTE_LENGTH]}"


@dataclass
class Section:
    """One `[name]` block. The getters validate values, and record Darknet's quirks in `notes`."""

    file: str
    name: str
    header: Line
    options: dict[str, list[Line]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    state: ParserState = field(default_factory=ParserState)

    def __contains__(self, key: str) -> bool:
        return any(line.value for line in self.options.get(key, ()))

    def get_line(self, key: str | None = None) -> Line:
        """Return the line that sets `key`, or the section header if there is none."""
        lines = self.options.get(key or "", [self.header])
        if self.state.fork.is_pytorch:  # the last duplicate takes precedence
            lines = lines[::-1]
        return next((line for line in lines if line.value), lines[0])

    def format_message(
        self, cause: str, key: str | None = None, quoted_line: Line | None = None
    ) -> str:
        """Prefix `cause` with the location of `key`, and append `quoted_line` or the key's line."""
        excerpt = (quoted_line or self.get_line(key)).format_excerpt()
        return f"{self._format_location(key)} {cause}\n{excerpt}"

    def create_error(
        self, cause: str, fix: str, key: str | None = None, quoted_line: Line | None = None
    ) -> InputError:
        """Return an InputError whose cause is formatted by `format_message`."""
        return InputError(self.format_message(cause, key, quoted_line), fix)

    def resolve_fork_deviation(
        self, forks: Collection[Fork], cause: str, fix: str, key: str | None = None
    ) -> bool:
        """Return True if the selected fork is in `forks`, which parse this line non-literally.

        Raises InputError(`cause`, `fix`) if the user specified no fork.
        """
        if self.state.ambiguity_policy is AmbiguityPolicy.ERROR:
            raise self.create_error(cause, fix, key)
        if self.state.ambiguity_policy is AmbiguityPolicy.LITERAL or self.state.fork not in forks:
            return False
        self.state.has_fork_deviation = True
        self.add_note(f"{cause}; following the fork {self.state.fork}", key)
        return True

    def add_note(self, text: str, key: str | None = None) -> None:
        """Record a warning at the line of `key`, unless it is already recorded."""
        note = f"{self._format_location(key)} {text}"
        if note not in self.notes:
            self.notes.append(note)

    def _format_location(self, key: str | None) -> str:
        return f"{self.file}:{self.get_line(key).number}: [{self.name[:_MAX_QUOTE_LENGTH]}]"

    def get_string(self, key: str, default: str | None = None) -> str:
        """Return the value of `key`. Without a `default`, the key is required."""
        lines = self.options.get(key, [])
        values = [line.value for line in lines if line.value]
        if len(set(values)) > 1:
            resolution = "as PyTorch does, using the last"
            if not self.state.fork.is_pytorch:
                resolution = "like Darknet, using the first"
            self.add_note(f"sets `{key}` more than once; {resolution} value", key)
        if values:
            return self.get_line(key).value
        if default is None:
            raise self.create_error(
                f"is missing the required key `{key}`", f"add a `{key}=` line with a value", key
            )
        if lines:
            self.add_note(f"gives `{key}` no value; like Darknet, using the default", key)
        return default

    def get_name(self, key: str, default: str, *, fallback: str | None = None) -> str:
        """Return the value of `key`, which names an enum member such as an activation.

        `fallback` is the value that the fork uses for an unknown name; None if the fork aborts.
        """
        name = self.get_string(key, default)
        if fallback in (None, name) or key not in self or not self.get_line(key).comment:
            return name
        follows_fork = self.resolve_fork_deviation(
            set(Fork) - {Fork.HANK_AI},
            f"has a comment after `{key}={name[:40]}`. Every fork except hank-ai parses the "
            f"comment as part of the name, and falls back to {fallback}",
            f"if such a fork trained this exact cfg, write {key}={fallback} or specify the fork, "
            f"as in {format_option('fork', str(self.state.fork))}. If the comment was added after "
            "training, remove it. If hank-ai's Darknet trained it, pass "
            f"{format_option('fork', 'hank-ai')}",
            key,
        )
        return fallback if follows_fork and fallback else name

    def get_choice(
        self, key: str, choices: Collection[str], default: str, *, lenient: bool = False
    ) -> str:
        """Return the value of `key`, which must be in `choices`.

        `lenient` means that Darknet substitutes `default` for an unknown name.
        """
        name = self.get_name(key, default, fallback=default if lenient else None)
        if name in choices:
            return name
        if lenient:
            raise self.create_error(
                f"has the unknown value `{key}={name[:40]}`, for which Darknet used `{default}`",
                f"write {key}={default} to reproduce Darknet's results. The other values "
                f"({', '.join(choice for choice in choices if choice != default)}) change them",
                key,
            )
        cause = f"has the unknown value `{key}={name[:40]}`{format_suggestion(name, choices)}"
        raise self.create_error(cause, f"use one of {', '.join(choices)}", key)

    def get_float(self, key: str, default: float) -> float:
        """Return the value of `key` as a float."""
        return self._parse_float(key, self.get_string(key, str(default)))

    def get_int(self, key: str, default: int, *, minimum: int | None = 1) -> int:
        """Return the value of `key` as an int, which must be at least `minimum`."""
        value = self._parse_int(key, self.get_string(key, str(default)))
        if minimum is not None and value < minimum:
            cause = f"`{key}` must be at least {minimum}, got {value}"
            raise self.create_error(cause, f"set `{key}` to {minimum} or more", key)
        return value

    def get_bool(self, key: str) -> bool:
        """Return True if `key` is set to a nonzero integer."""
        return self.get_int(key, 0, minimum=None) != 0

    def get_float_list(self, key: str) -> list[float]:
        """Return the comma-separated floats of the required `key`."""
        return [
            self._parse_float(key, item)
            for item in self.get_string(key).removesuffix(",").split(",")
        ]

    def get_int_list(self, key: str, *, parses_comment: bool = False) -> list[int]:
        """Return the comma-separated integers of the required `key`.

        `parses_comment` means that Darknet continues parsing the list into an inline comment.
        """
        text, line = self.get_string(key), self.get_line(key)
        items = [self._parse_int(key, item) for item in text.removesuffix(",").split(",")]
        if parses_comment and "," in line.comment:
            text += "".join(line.comment.split())
            description, fix = f"a comma in the comment after `{key}`", "remove the comment"
        elif text.endswith(","):
            description, fix = f"a trailing comma in `{key}`", "remove the comma"
        else:
            return items
        lenient_items = [parse_int_prefix(item) for item in text.split(",")]
        lenient_text = ",".join(map(str, lenient_items))[:_MAX_QUOTE_LENGTH]
        follows_fork = self.resolve_fork_deviation(
            LENIENT_FORKS,
            f"has {description}, so pjreddie's and AlexeyAB's Darknet parse extra items "
            f"({lenient_text}), but hank-ai's does not",
            f"write {key}={lenient_text} if the model was trained with that, otherwise {fix}",
            key,
        )
        return lenient_items if follows_fork else items

    def reject_flag(self, key: str, reason: str) -> None:
        """Raise InputError if `key` is nonzero. `reason` is the message's final clause."""
        if self.get_bool(key):
            cause = f"`{key}` must be 0, got {self.get_string(key)[:40]}, {reason}"
            raise self.create_error(cause, f"use a model without `{key}`", key)

    def find_unknown_keys(self, *known_keys: Iterable[str]) -> list[str]:
        """Return the section's keys that are in none of `known_keys`."""
        allowed_keys = set().union(*known_keys)
        return [key for key in self.options if key not in allowed_keys]

    def _parse_float(self, key: str, text: str) -> float:
        if not _NUMBER_PATTERN.fullmatch(text):
            text = self._extract_numeric_prefix(key, text)
        if abs(float(text)) > _MAX_MAGNITUDE:
            cause = f"`{key}` must be within ±{_MAX_MAGNITUDE}, got {text[:40]}"
            raise self.create_error(cause, "use a value in that range", key)
        return float(text)

    def _extract_numeric_prefix(self, key: str, text: str) -> str:
        cause = f"`{key}` must be a number, got `{text[:40]}`"
        fix = "write the number that training used: Darknet keeps the leading digits, or else 0"
        if key == "stride" and "," in text:
            fix += ". For a stride on each axis, write `stride_x` and `stride_y`"
        prefix_match = _NUMBER_PATTERN.match(text)
        if prefix_match and self.resolve_fork_deviation(LENIENT_FORKS, cause, fix, key):
            return prefix_match[0]
        raise self.create_error(cause, fix, key)

    def _parse_int(self, key: str, text: str) -> int:
        float_value = self._parse_float(key, text)
        int_value = parse_int_prefix(text)
        if int_value != float_value:
            self.add_note(f"expects an integer for `{key}`; like Darknet, reading {int_value}", key)
        return int_value


def parse_int_prefix(text: str) -> int:
    """Parse the leading digits of `text`, or return 0, as C's atoi does."""
    digits_match = re.match(r"[-+]?[0-9]{1,40}", text)
    return int(digits_match[0]) if digits_match else 0


def parse_cfg(text: str, file_name: str) -> list[Section]:
    """Split cfg `text` into sections. `file_name` is used in error messages."""
    sections: list[Section] = []
    for line_number, raw_line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        statement, *comment_parts = re.split(r"(?=[#;])", raw_line, maxsplit=1)
        statement = "".join(statement.split())  # Darknet strips all whitespace, even inside a value
        if not statement:
            continue
        key, separator, value = statement.partition("=")
        line = Line(line_number, raw_line, value, "".join(comment_parts))
        if statement.startswith("[") and statement.endswith("]"):
            sections.append(Section(file_name, statement[1:-1].lower(), line))
        elif not sections:
            break
        elif key and separator:
            sections[-1].options.setdefault(key, []).append(line)
        else:
            raise InputError(
                f"{file_name}:{line_number}: expected `[section]` or `key=value`\n"
                f"{line.format_excerpt()}",
                "correct it, or make it a comment with #",
            )
    fix = "pass the model's .cfg file first, saved as UTF-8 text and not as a web page"
    if not text.strip():
        raise InputError(f"{file_name} is not a Darknet cfg: it is empty", fix)
    if not sections or sections[0].name not in ("net", "network"):
        raise InputError(f"{file_name} is not a Darknet cfg: it does not begin with [net]", fix)
    return sections

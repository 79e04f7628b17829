"""Read class names from a names file, a `data.yaml`, or a `.data` file that refers to one."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet2trt import limits
from darknet2trt.errors import InputError, format_option
from darknet2trt.model.data_file import is_data_file, resolve_names_file
from darknet2trt.storage.files import read_text

logger = logging.getLogger(__name__)

_NUMBERED_LINE = re.compile(
    r"(?P<number>[0-9]{1,9})(?:\s*(?P<separator>[:,;=)\t]|\.\s)|\s)\s*(?P<name>.+)"
)
_POSSIBLE_HEADER = re.compile(
    r"#.*|.*:|(?:(?:class(?:es)?|categor(?:y|ies)|labels?|names?|id|index)[\W_]*){1,6}", re.I
)
_COLUMN = r"(?:(?:class|category|label)[ _]?)?(?:class|category|label|name|id|index)"
_DEFINITE_HEADER = re.compile(
    rf"names|classes|(?:class|category|label)[\W_]?names?|{_COLUMN}(?: ?[,;\t] ?{_COLUMN})+", re.I
)
_BACKGROUND = re.compile(r"[\W_]*(?:background|bg|dummy|unlabell?ed|ignore)[\W_]*|\?+", re.I)
_COMMENT = re.compile(r"#[#\s]")
_LEADING_COMMENT = re.compile(r"#[^0-9]")
"""Before the first name, `#text` is a comment too. `#` and `#1` are always class names."""
_HIDDEN_PREFIX = re.compile(r"dont_show[\s_:-]*")


class ClassNames(NamedTuple):
    """The class names, and the IDs of those that had Darknet's `dont_show` prefix."""

    names: tuple[str, ...]
    hidden_classes: tuple[int, ...]


def find_names_file(path: Path) -> Path:
    """Return `path`, or the file in its `names=` or `labels=` line if it is a `.data` file."""
    if names_path := resolve_names_file(path) if is_data_file(path) else path:
        return names_path
    raise InputError(
        f"{path} has no `names=` or `labels=` line", "add one, or pass the names file directly"
    )


def read_class_names(path: Path, class_count: int, *, is_classifier: bool = False) -> ClassNames:
    """Return `class_count` names. A classifier may use a prefix of a longer list (ImageNet)."""
    names, comment_line_numbers = _read_entries(path)
    if "" in names[:class_count]:
        line_number = names.index("") + 1
        for comment_line_number in comment_line_numbers:
            line_number += comment_line_number <= line_number
        raise InputError(
            f"{path}:{line_number}: expected a class name, got a blank line, which "
            "Darknet counts as a class",
            "delete the line, or name the class",
        )
    if len(names) == class_count and _DEFINITE_HEADER.fullmatch(names[0]):
        raise InputError(
            f"{path} begins with `{names[0]}`, which is a header and would shift every class ID",
            "delete that line, and check that each class has its name",
        )
    if len(names) < class_count and comment_line_numbers:
        raise InputError(
            f"{path} has {len(names)} class names, but the model has {class_count} classes: line "
            f"{comment_line_numbers[0]} begins with `#`, so it is a comment",
            "add the missing names, or put a name that begins with `#` in double quotes",
        )
    # Exactly one extra name usually means a header line, not a longer list.
    if is_classifier and len(names) > class_count + 1 and not _diagnose_first_line(names):
        logger.warning("%s has %d class names; using the first %d", path, len(names), class_count)
    elif len(names) != class_count:
        raise _create_count_error(path, names, class_count)
    return _split_hidden_prefixes(names[:class_count])


def read_names(path: Path, class_count: int, *, is_classifier: bool = False) -> tuple[str, ...]:
    """Return only the names of `read_class_names`."""
    return read_class_names(path, class_count, is_classifier=is_classifier).names


def read_listed_names(path: Path) -> tuple[str, ...]:
    """Return every name in the file, in class ID order."""
    return _split_hidden_prefixes(_read_entries(path)[0]).names


def _read_entries(path: Path) -> tuple[tuple[str, ...], list[int]]:
    """Return the names with any `dont_show` prefixes, and the line numbers of the comments."""
    text = read_text(path, "names file", max_megabytes=limits.MAX_LIST_MEGABYTES).rstrip()
    if "\0" in text:
        cause = f"the names file {path} is not UTF-8 text"
        raise InputError(cause, "check that this is the right file, and save it as UTF-8")
    is_yaml = path.suffix.lower() in (".yaml", ".yml") or re.search(r"^names *:", text, re.M)
    if is_yaml or text[:1] + text[-1:] in ("[]", "{}"):
        return _parse_yaml_names(text, path), []
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text)] if text else []
    name_lines: list[str] = []
    comment_line_numbers: list[int] = []
    for line_number, line in enumerate(lines, start=1):
        # A blank line may separate the leading comments from the names.
        is_comment = (_COMMENT if name_lines else _LEADING_COMMENT).match(line)
        if is_comment or (comment_line_numbers and not name_lines and not line):
            comment_line_numbers.append(line_number)
        else:
            name_lines.append(line)
    while name_lines and not name_lines[-1]:
        name_lines.pop()
    return tuple(map(_unquote_name, _strip_numbering(name_lines, path))), comment_line_numbers


def _split_hidden_prefixes(entries: Sequence[str]) -> ClassNames:
    names, hidden_classes = list(entries), []
    for class_id, entry in enumerate(entries):
        if prefix_match := _HIDDEN_PREFIX.match(entry):
            names[class_id] = entry[prefix_match.end() :] or str(class_id)
            hidden_classes.append(class_id)
    return ClassNames(tuple(names), tuple(hidden_classes))


def _parse_yaml_names(text: str, path: Path) -> tuple[str, ...]:
    """Parse the `names:` entry, or a top-level list or mapping. Also accepts JSON."""
    import yaml

    fix = "set `names:` to a list or a mapping from 0 up, or use a .names file with one per line"
    if len(text) > limits.MAX_YAML_MEGABYTES * 1_000_000:
        cause = f"{path} is over {limits.MAX_YAML_MEGABYTES} MB, the limit for YAML"
        raise InputError(cause, fix)
    try:
        document = yaml.load(text, yaml.BaseLoader)  # strings only, so `no` is not a bool
    except (yaml.YAMLError, RecursionError) as error:
        problem_mark = getattr(error, "problem_mark", None)
        location = f"{path}:{problem_mark.line + 1}" if problem_mark else path
        raise InputError(f"{location}: invalid YAML syntax", fix) from None
    names = document.get("names", document) if isinstance(document, dict) else document
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list):
        cause = f"{path}: `names:` must be a list or a mapping, got {type(names).__name__}"
        raise InputError(cause, fix)
    for class_id, name in enumerate(names):
        if not isinstance(name, str) or not name:
            actual_type = type(name).__name__ if name else "no value"
            cause = f"{path}: `names:` must have a string for class {class_id}, got {actual_type}"
            raise InputError(cause, fix)
    return tuple(names)


def _strip_numbering(lines: list[str], path: Path) -> list[str]:
    """Strip the numbers and any header row from lines such as `0 cat`, `0: cat` or `1,cat`."""
    has_header = bool(lines) and _POSSIBLE_HEADER.fullmatch(lines[0]) is not None
    rows = lines[1:] if has_header else lines
    matches = [match for row in rows if (match := _NUMBERED_LINE.fullmatch(row))]
    class_numbers = [int(match["number"]) for match in matches]
    names = [match["name"] for match in matches]
    valid_numberings = [list(range(start_index, start_index + len(rows))) for start_index in (0, 1)]
    if len(matches) < 2 or sorted(class_numbers) not in valid_numberings:
        return lines
    if _are_numbers_part_of_names(matches, has_header):
        return lines
    if class_numbers not in valid_numberings:
        raise InputError(
            f"the lines of {path} are numbered out of order, and Darknet assigns class IDs by line",
            "put the names in the order of the model's classes, and remove the numbers",
        )
    return names


def _are_numbers_part_of_names(matches: Sequence[re.Match[str]], has_header: bool) -> bool:
    """Return True for lines such as `1:10`, `1,5 l bottle` or `1 kg bag`."""
    names = [match["name"] for match in matches]
    if not all(any(map(str.isalpha, name)) for name in names):
        return True
    if matches[0]["separator"]:
        return not has_header and all(re.match(r"[0-9]+\S[0-9]", match[0]) for match in matches)
    # After a space alone, only a count from 0 marks class IDs, and a repeated word marks a unit.
    is_zero_based = any(int(match["number"]) == 0 for match in matches)
    has_unit = len({name.split()[0] for name in names}) == 1 or len(set(names)) < len(names)
    return has_unit or not (is_zero_based or has_header)


def _unquote_name(name: str) -> str:
    """Remove the CSV quoting that a spreadsheet adds to a name with a comma."""
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', name) else name


def _diagnose_first_line(names: Sequence[str]) -> str | None:
    if _POSSIBLE_HEADER.fullmatch(names[0]):
        return "looks like a header"
    return "is not a class in Darknet" if _BACKGROUND.fullmatch(names[0]) else None


def _create_count_error(path: Path, names: Sequence[str], class_count: int) -> InputError:
    cause = f"{path} has {len(names)} class names, but the model has {class_count} classes"
    if len(names) > class_count and (reason := _diagnose_first_line(names)):
        cause += f": its first line, `{names[0][:100]}`, {reason}"
        return InputError(cause, "delete that line, which would shift every class ID")
    if len(names) == 1 and len(re.split(r"[,;\t]", names[0])) == class_count:
        return InputError(f"{cause}: they are all on one line", "write one name on each line")
    fix = f"set {format_option('names')} to the list used in training, with one name on each line"
    return InputError(cause, fix)

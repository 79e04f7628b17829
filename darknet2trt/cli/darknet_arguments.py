"""Accepts Darknet's argument order, `obj.data model.cfg model.weights image`, in every command."""

from pathlib import Path
from typing import Any

from darknet2trt.cli.redacting_group import RedactingGroup
from darknet2trt.errors import InputError
from darknet2trt.redaction import reject_url

_DATA_FILE_FLAGS = ("--annotations", "--names")
"""The options that take a `.data` file. The first that is available and unused receives it."""
_DARKNET_COMMANDS = ("detect", "detector", "classifier")
_FLAGS_BY_DARKNET_FLAG = {
    "-thresh": "--threshold",
    "-out": "--json",
    "-out_filename": "--save",
    "-save_labels": "--yolo-labels",
    "-dont_show": None,
    "-ext_output": None,
}


class DarknetArgumentsGroup(RedactingGroup):
    """A command group that converts a leading `.data` argument into an option."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        _reject_darknet_syntax(args)
        command_name, command, arguments = super().resolve_command(ctx, args)
        value_flags = {
            flag
            for parameter in (command.params if command else ())
            if not getattr(parameter, "is_flag", True)
            for flag in parameter.opts
        }
        return command_name, command, _convert_darknet_arguments(arguments, value_flags)


def _reject_darknet_syntax(arguments: list[str]) -> None:
    """Raise InputError for Darknet's commands and flags, and name their equivalents."""
    if arguments[0] in _DARKNET_COMMANDS:
        raise InputError(
            f"`{arguments[0]}` is a command of Darknet, not of darknet2trt",
            "use `run` for `test`, `demo` and `predict`, and `eval` for `map` and `valid`",
        )
    for argument in filter(_FLAGS_BY_DARKNET_FLAG.__contains__, arguments):
        flag = _FLAGS_BY_DARKNET_FLAG[argument]
        raise InputError(
            f"`{argument}` is an option of Darknet, not of darknet2trt",
            f"use {flag}" if flag else "omit it",
        )


def _convert_darknet_arguments(arguments: list[str], value_flags: set[str]) -> list[str]:
    """Return `arguments` in darknet2trt's order. `value_flags` are the options with a value."""
    positional_indices = [
        index
        for index, argument in enumerate(arguments)
        if not argument.startswith("-") and (index == 0 or arguments[index - 1] not in value_flags)
    ]
    if "--names" not in value_flags or not positional_indices:
        return arguments
    data_file = arguments[positional_indices[0]]
    if Path(data_file).suffix.lower() != ".data":
        return arguments
    reject_url(data_file)
    unused_flags = value_flags - {argument.partition("=")[0] for argument in arguments}
    data_flag = next((flag for flag in _DATA_FILE_FLAGS if flag in unused_flags), None)
    if not data_flag:
        raise InputError(
            f"expected one source of class names, got {data_file} and --names",
            "pass only one of them",
        )
    flags_by_index = {positional_indices[0]: data_flag}
    if "--image" in unused_flags and len(positional_indices) == 4:
        flags_by_index[positional_indices[3]] = "--image"
    return [
        *(f"{flag}={arguments[index]}" for index, flag in flags_by_index.items()),
        *(argument for index, argument in enumerate(arguments) if index not in flags_by_index),
    ]

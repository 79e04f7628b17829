"""Terminal output. Results go to standard output, and all other messages to standard error.

Text is never interpreted as rich markup, because it may come from the user.
"""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from darknet2trt.errors import Error, convert_options_to_flags, escape_control_characters
from darknet2trt.storage.atomic_write import translate_write_errors

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status

_log = logging.getLogger("darknet2trt")


def create_console() -> "Console":
    """Create a rich console that writes plain text to standard error."""
    from rich.console import Console

    class StderrConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit, and discard standard output

    return StderrConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _print_message(prefix: str, style: str, message: str) -> None:
    from rich.text import Text

    message = convert_options_to_flags(message)
    escaped_message = "\n".join(
        map(escape_control_characters, message.replace("\t", " ").split("\n"))
    )
    try:
        create_console().print(Text.assemble((prefix, style), escaped_message))
    except OSError:  # standard error is unwritable, which must not stop the command
        _redirect_to_devnull(sys.stderr)


def _redirect_to_devnull(stream: TextIO) -> None:
    """Discard further output to `stream`, so that Python's flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_error(error: Error, prefix: str = "error") -> None:
    """Print the cause and the fix of `error` to standard error, after `prefix`."""
    _print_message(f"{prefix}: ", "bold red", error.cause)
    _print_message("help: ", "bold cyan", error.fix)


class _TerminalHandler(logging.Handler):
    """Prints warnings as notes. Progress messages go to the spinner if one is active."""

    status: "Status | None" = None
    has_skipped = False
    """Whether a record with `extra={"skipped": True}` has reported a skipped input."""

    def emit(self, record: logging.LogRecord) -> None:
        from rich.text import Text

        if getattr(record, "skipped", False):
            self.has_skipped = True
            _print_message("skipped: ", "bold red", record.getMessage())
        elif record.levelno >= logging.WARNING:
            _print_message("note: ", "bold yellow", record.getMessage())
        elif self.status:
            message = convert_options_to_flags(record.getMessage())
            self.status.update(Text(escape_control_characters(message)))
        elif record.levelno >= logging.INFO:
            _print_message("", "", record.getMessage())


_handler = _TerminalHandler()


@contextmanager
def configure_standard_streams() -> Iterator[None]:
    """Replace closed standard streams, and flush standard output when the block exits.

    A write error is therefore raised here, not during interpreter shutdown.
    """
    for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
        if getattr(sys, name) is None:
            # The stream is closed, so the next opened file would get its descriptor.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        with translate_write_errors(Path("standard output")):
            try:
                sys.stdout.flush()
            except OSError:
                _redirect_to_devnull(sys.stdout)
                raise


@contextmanager
def configure_logging() -> Iterator[None]:
    """Print the package's log records. If a record reports a skipped input, exit with status 1."""
    warnings.filterwarnings("ignore", module="PIL")
    _log.setLevel(logging.DEBUG)
    _log.addHandler(_handler)
    _handler.has_skipped = False
    try:
        yield
    except SystemExit as exit_request:
        if exit_request.code or not _handler.has_skipped:
            raise
        sys.exit(1)
    finally:
        _log.removeHandler(_handler)


@contextmanager
def show_spinner() -> Iterator[None]:
    """On a terminal, show a spinner with the latest progress message."""
    if not sys.stderr.isatty():
        yield
        return
    with create_console().status("Reading the model") as _handler.status:
        try:
            yield
        finally:
            _handler.status = None


def print_summary(summary: Mapping[str, object]) -> None:
    """Print the keys and values of `summary` as two aligned columns."""
    print_table(None, summary.items(), "ll")


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[object]], alignment: str
) -> None:
    """Print a table. `alignment` has "l" or "r" for each column.

    Unlike rich's tables, this never truncates a cell.
    """
    from rich.cells import cell_len

    cell_rows = [
        [escape_control_characters(str(cell)) for cell in row]
        for row in ([headings] if headings else []) + [*rows]
    ]
    column_widths = [max(map(cell_len, column)) for column in zip(*cell_rows, strict=True)]
    for row in cell_rows:
        paddings = [
            " " * (width - cell_len(cell)) for cell, width in zip(row, column_widths, strict=True)
        ]
        padded_cells = (
            cell + padding if column_alignment == "l" else padding + cell
            for cell, padding, column_alignment in zip(row, paddings, alignment, strict=True)
        )
        print("  ".join(padded_cells).rstrip())

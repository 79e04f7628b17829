"""The command-line interface. Commands import their dependencies lazily, to keep `--help` fast."""

import errno
import sys
from typing import Annotated

import typer

from darknet2trt import __version__
from darknet2trt.cli import bench, build, doctor, eval, export, inspect, run, terminal, validate
from darknet2trt.cli.darknet_arguments import DarknetArgumentsGroup
from darknet2trt.errors import Error, InputError, MachineError

app = typer.Typer(
    cls=DarknetArgumentsGroup,
    help="Turn Darknet models into TensorRT engines, run them, and check that they match Darknet.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("build")(build.handle_build)
app.command("run")(run.handle_run)
app.command("validate")(validate.handle_validate)
app.command("inspect")(inspect.handle_inspect)
app.command("export")(export.handle_export)
app.command("eval")(eval.handle_eval)
app.command("bench")(bench.handle_bench)
app.command("doctor")(doctor.handle_doctor)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"darknet2trt {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run the CLI with `arguments` (default: `sys.argv`), and exit with its status."""
    try:
        with terminal.configure_standard_streams(), terminal.configure_logging():
            app(arguments, prog_name="darknet2trt")
    except BrokenPipeError:
        sys.exit(1)  # the reader, such as `head`, closed the pipe; no message is needed
    except Error as error:
        failure = error
    except MemoryError:
        failure = MachineError("there is not enough memory", "use a smaller --size or --batch")
    except OSError as error:
        error_class = MachineError if error.errno == errno.ENOSPC else InputError
        failure = error_class(str(error), "check the path, its permissions and the free disk space")
    terminal.show_error(failure)
    sys.exit(failure.exit_status)

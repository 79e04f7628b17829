"""The `doctor` command."""

from darknet2trt.cli import terminal
from darknet2trt.errors import convert_options_to_flags


def handle_doctor() -> None:
    """Show what is installed, what this machine can do, and what to install next."""
    from darknet2trt.workflows.doctor import run_diagnostics

    diagnostics = run_diagnostics()
    sections = {"Installed": diagnostics.installed, "This machine can": diagnostics.capabilities}
    for title, entries in sections.items():
        print(title)
        terminal.print_summary(
            {f"  {name}": convert_options_to_flags(value) for name, value in entries.items()}
        )
    print("Next")
    for step in diagnostics.next_steps or ["nothing to install"]:
        print(f"  {convert_options_to_flags(step)}")

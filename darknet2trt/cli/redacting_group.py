"""Redacts URLs in Typer's usage errors, which quote arguments that may contain a password."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typer.core import TyperGroup

from darknet2trt.redaction import redact_text

_ARGUMENTS_KEY = "darknet2trt.arguments"


class RedactingGroup(TyperGroup):
    """A command group whose usage errors contain no URL credentials."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS_KEY] = list(args)
        with _redact_usage_errors(ctx.meta[_ARGUMENTS_KEY]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _redact_usage_errors(ctx.meta[_ARGUMENTS_KEY]):
            return super().invoke(ctx)


@contextmanager
def _redact_usage_errors(arguments: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Typer does not export the base class of its errors.
        if isinstance(message := getattr(error, "message", None), str):
            option_values = [
                argument.partition("=")[2] for argument in arguments if argument.startswith("-")
            ]
            for text in sorted([*arguments, *option_values], key=len, reverse=True):
                if (redacted_text := redact_text(text)) != text:
                    message = message.replace(text, redacted_text).replace(
                        repr(text)[1:-1], redacted_text
                    )
            vars(error)["message"] = message
        raise

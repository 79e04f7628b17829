"""Applies `limits.IMAGE_PIXELS` instead of Pillow's lower limit, in this package's decoding only.

`PIL.Image.MAX_IMAGE_PIXELS` is global, so raising it, even briefly, would also raise it for the
application's other threads. This wraps the function through which all plugins check it.
"""

from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import PIL.Image

from darknet2trt.limits import check_pixel_count

ItemT = TypeVar("ItemT")

_display_name: ContextVar[str | None] = ContextVar("image_label", default=None)
_check_pillow_limit = PIL.Image._decompression_bomb_check


def _check_image_size(size: tuple[int, int], **kwargs: Any) -> None:
    if (display_name := _display_name.get()) is None:
        _check_pillow_limit(size, **kwargs)
    else:
        check_pixel_count(*size, display_name)


PIL.Image._decompression_bomb_check = _check_image_size


def apply_pixel_limit(pages: Iterator[ItemT], display_name: str) -> Iterator[ItemT]:
    """Yield from `pages`, with the limit active only in each `next`. Errors name `display_name`."""
    context = copy_context()
    context.run(_display_name.set, display_name)
    with suppress(StopIteration):
        while True:
            yield context.run(next, pages)

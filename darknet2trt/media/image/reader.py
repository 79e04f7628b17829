"""Reading and encoding image files."""

import errno
import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from darknet2trt import limits
from darknet2trt.errors import InputError, MachineError
from darknet2trt.media import prefetch
from darknet2trt.media.image import format_detection
from darknet2trt.media.image.bit_depth import decode_high_bit_depth
from darknet2trt.media.image.exif_orientation import apply_exif_orientation
from darknet2trt.media.image.jpeg import START_MARKER, decode_jpeg, parse_jpeg_header
from darknet2trt.media.image.pixel_limit import apply_pixel_limit
from darknet2trt.media.image.rgb_conversion import convert_to_rgb
from darknet2trt.model.image import Image
from darknet2trt.options import check_bit_depth
from darknet2trt.storage import file_extensions
from darknet2trt.storage.files import PathLike, open_input

# Pillow's plugins raise any of these for a malformed file.
_DECODER_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
    ArithmeticError,
    struct.error,
)
_VIDEO_ONLY_EXTENSIONS = tuple(set(file_extensions.VIDEOS) - {".gif"})
_FIRST_READ_BYTES = 2**20  # all of most JPEGs, since each system call releases the GIL
_MAX_DECODER_BYTES_PER_PIXEL = 20  # the JPEG 2000 decoder uses 32-bit planes
_MAX_DECODER_OVERHEAD_BYTES = 64_000_000  # the stacks of the decoder's threads
_FORMATS_THAT_CRASH_ON_OOM = ("HEIF", "AVIF", "WEBP", "JPEG2000")
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"quality": 95, "method": 2},
    "PNG": {"compress_level": 1},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}
_MAX_DIMENSIONS = {"JPEG": 65_500, "WEBP": 16_383}

ImageAllocator = Callable[[int, int], Image]
"""Returns an uninitialized RGB array for a height and a width."""


def read_image(
    path: PathLike | bytes | bytearray | memoryview | BinaryIO,
    *,
    alpha: bool = False,
    bit_depth: int | None = None,
) -> Image:
    """Return an image file's first page as (height, width, 3) RGB bytes, in EXIF orientation.

    If EXIF rotates or flips the image, the array is a view that is not C-contiguous.

    Args:
        path: The path of the image file, its content as bytes, or a binary file object. A file
            object is read from its start if it is seekable, and is not closed.
        alpha: Return RGBA, for a network with four channels. A file without alpha is opaque.
        bit_depth: The number of significant bits per 16-bit sample, from 8 to 16, for unscaled
            sensor data. By default, the depth that the file declares.

    Raises:
        InputError: The file is missing, corrupt, too large or not an image, or needs `bit_depth`.
        MachineError: There is not enough memory to decode the image.
    """
    if not isinstance(path, str | os.PathLike):
        return decode_image(
            _read_content(path), "<in-memory file>", alpha=alpha, bit_depth=bit_depth
        )
    with open_input(path, "image") as file:
        return next(_decode_pages(file, str(path), alpha, bit_depth))


def _read_content(source: bytes | bytearray | memoryview | BinaryIO) -> bytes:
    content: object = source
    if hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        try:
            with suppress(AttributeError, OSError):  # a pipe or an HTTP response cannot seek
                source.seek(0)  # type: ignore[union-attr]
            content = source.read()
        except (OSError, ValueError) as error:
            cause = f"cannot read the image from the file object: {error}"
            raise InputError(cause, 'pass a file that is open in mode "rb"') from None
    if not isinstance(content, bytes | bytearray | memoryview):
        cause = f"path must be a path, bytes or a binary file object, got {type(source).__name__}"
        raise InputError(
            cause, 'pass the path or the content of an image file, or open it in mode "rb"'
        )
    return bytes(content)


def read_image_or_error(
    path: PathLike, *, alpha: bool = False, bit_depth: int | None = None
) -> Image | InputError:
    """Call `read_image`, but return an InputError instead of raising it."""
    try:
        return read_image(path, alpha=alpha, bit_depth=bit_depth)
    except InputError as error:
        return error


def read_pages(
    path: PathLike,
    *,
    alpha: bool = False,
    bit_depth: int | None = None,
    allocate_image: ImageAllocator | None = None,
) -> Iterator[Image]:
    """Yield each page of an image file, decoded lazily.

    A JPEG is decoded into an array from `allocate_image`. `read_image` documents the rest.
    """
    with open_input(path, "image") as file:
        yield from _decode_pages(file, str(path), alpha, bit_depth, allocate_image)


def decode_image(
    data: bytes, display_name: str, *, alpha: bool = False, bit_depth: int | None = None
) -> Image:
    """Decode the file content `data` as `read_image` does. Errors name `display_name`."""
    return next(_decode_pages(io.BytesIO(data), display_name, alpha, bit_depth))


def encode_image(image: Image, suffix: str) -> bytes:
    """Encode an RGB image in the format of the file extension `suffix`."""
    file_format = PIL.Image.registered_extensions()[suffix.lower()]
    if (max_dimension := _MAX_DIMENSIONS.get(file_format)) and max(image.shape[:2]) > max_dimension:
        cause = (
            f"the width and height of a {suffix} image must be at most {max_dimension:,} pixels, "
            f"got {image.shape[1]}x{image.shape[0]}"
        )
        raise InputError(cause, "use PNG or TIFF")
    output_buffer = io.BytesIO()
    PIL.Image.fromarray(image).save(
        output_buffer, file_format, **_ENCODER_OPTIONS.get(file_format, {})
    )
    return output_buffer.getvalue()


def _decode_pages(
    file: BinaryIO,
    display_name: str,
    alpha: bool,
    bit_depth: int | None,
    allocate_image: ImageAllocator | None = None,
) -> Iterator[Image]:
    check_bit_depth(bit_depth)
    pages = _decode_each_page(file, display_name, alpha, bit_depth, allocate_image)
    return apply_pixel_limit(pages, display_name)


def _decode_each_page(
    file: BinaryIO,
    display_name: str,
    alpha: bool,
    bit_depth: int | None,
    allocate_image: ImageAllocator | None,
) -> Iterator[Image]:
    pixel_count = 0
    try:
        file = file if file.seekable() else io.BytesIO(file.read())
        jpeg_bytes = _read_if_jpeg(file)
        if header := parse_jpeg_header(jpeg_bytes):
            height, width, exif_bytes = header
            pixel_count = _reserve_pixels(width, height, display_name)
            buffer = allocate_image(height, width) if allocate_image else None
            image = decode_jpeg(jpeg_bytes, buffer)
            image = _append_opaque_alpha(image) if alpha else image
            yield apply_exif_orientation(image, exif_bytes)
            return
        del jpeg_bytes
        for page in format_detection.iter_pages(format_detection.open_image(file)):
            pixel_count = _reserve_pixels(*page.size, display_name)
            image = _decode_page(page, file, display_name, bit_depth, allocate_image)
            image = _append_alpha(image, page) if alpha else image
            yield apply_exif_orientation(image, page.info.get("exif"))
    except PIL.UnidentifiedImageError:
        if display_name.lower().endswith(_VIDEO_ONLY_EXTENSIONS):
            fix = "pass an image file, or read its frames with `darknet2trt.read_video`"
            raise InputError(f"{display_name} is a video, not an image", fix) from None
        cause = f"{display_name} is not an image in a supported format, or its header is damaged"
        raise InputError(cause, f"use {format_detection.FORMATS}, with 8 or 16 bits") from None
    except format_detection.UnsupportedError as reason:
        raise InputError(f"the image {display_name} {reason}", "save it as an 8-bit PNG") from None
    except MemoryError:
        raise _create_memory_error(display_name) from None
    except _DECODER_ERRORS as error:
        raise _translate_decoder_error(error, display_name, pixel_count) from None


def _read_if_jpeg(file: BinaryIO) -> bytes:
    """Return the content of `file` if it is a JPEG, and otherwise no bytes."""
    size_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    data = file.read(min(size_bytes, _FIRST_READ_BYTES))
    if not data.startswith(START_MARKER):
        return b""
    return data if len(data) == size_bytes else data + file.read()


def _reserve_pixels(width: int, height: int, display_name: str) -> int:
    """Check the size of a page, reserve its memory, and return its pixel count."""
    limits.check_pixel_count(width, height, display_name)
    prefetch.reserve_memory(3 * width * height)
    return width * height


def _decode_page(
    page: ImageFile,
    file: BinaryIO,
    display_name: str,
    bit_depth: int | None,
    allocate_image: ImageAllocator | None,
) -> Image:
    if isinstance(page, JpegImageFile):
        file.seek(page.tile[0].offset)
        buffer = allocate_image(page.height, page.width) if allocate_image else None
        return decode_jpeg(file.read(), buffer)
    if page.format == "PNG" and page.tell() == 0:
        format_detection.open_image(file).verify()  # decoding does not verify the checksums
    if page.format in _FORMATS_THAT_CRASH_ON_OOM and not _has_decoder_memory(
        page.width * page.height
    ):
        raise MemoryError
    scaled_image = decode_high_bit_depth(page, file, display_name, bit_depth)
    return convert_to_rgb(page) if scaled_image is None else scaled_image


def _append_opaque_alpha(rgb_image: Image) -> Image:
    return np.pad(rgb_image, ((0, 0), (0, 0), (0, 1)), constant_values=255)


def _append_alpha(rgb_image: Image, page: ImageFile) -> Image:
    if not page.has_transparency_data:
        return _append_opaque_alpha(rgb_image)
    return np.dstack([rgb_image, np.asarray(page.convert("RGBA").getchannel("A"))])


def _translate_decoder_error(error: Exception, display_name: str, pixel_count: int) -> Exception:
    if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
        return error  # an I/O error, which `open_input` reports
    if "MAX_TEXT" in str(error):
        return InputError(
            f"{display_name} exceeds the size limit for metadata", "save it again without metadata"
        )
    # Most decoders raise the same error for missing data and for missing memory.
    if not _has_decoder_memory(pixel_count):
        return _create_memory_error(display_name)
    reason = str(error) or type(error).__name__
    cause = f"the image {display_name} is damaged or truncated: {reason}"
    return InputError(cause, "copy or save it again")


def _has_decoder_memory(pixel_count: int) -> bool:
    try:
        np.empty(pixel_count * _MAX_DECODER_BYTES_PER_PIXEL + _MAX_DECODER_OVERHEAD_BYTES, np.uint8)
    except MemoryError:
        return False
    return True


def _create_memory_error(display_name: str) -> MachineError:
    cause = f"there is not enough memory to decode {display_name}"
    return MachineError(cause, "free some memory, or reduce the image size")

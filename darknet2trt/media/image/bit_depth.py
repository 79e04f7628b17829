"""Scales samples of more than 8 bits to 8, by the bit depth that the file or the caller gives."""

from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.media.image.format_detection import UnsupportedError, open_image
from darknet2trt.media.image.rgb_conversion import convert_to_rgb
from darknet2trt.model.image import Image
from darknet2trt.options import BIT_DEPTHS

Samples = NDArray[np.uint16]

_MAX_UINT16 = 2**16 - 1
_DARK_SAMPLE_LIMIT = 2**14
"""Unscaled data from a sensor of up to 14 bits is below this value."""
_MAX_OUTLIER_FRACTION = 0.01
"""The fraction of samples that may be bright outliers, such as stuck pixels or overlaid text."""
_MAX_CLIPPED_FRACTION = 0.5
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2
# Pillow keeps the high byte of 16-bit color. With the opposite byte order, it keeps the low byte.
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def decode_high_bit_depth(
    page: ImageFile, file: BinaryIO, display_name: str, bit_depth: int | None
) -> Image | None:
    """Return `page` as RGB bytes, or None if Pillow's own conversion is correct for it.

    `bit_depth` overrides the depth that the file declares. Errors name the image as `display_name`.
    """
    if page.mode == "F" or (page.mode == "I" and page.format == "TIFF"):
        raise UnsupportedError("has floating-point, signed or 32-bit pixels, with no fixed range")
    tags = page.tag_v2 if isinstance(page, TiffImageFile) else {}
    stored_bit_count = max(tags.get(Tag.BitsPerSample, [16]))
    max_stored_value = 2**stored_bit_count - 1
    if page.format == "PPM" and page.tile[0].codec_name == "ppm":
        samples, max_stored_value = _read_ppm_samples(page, file)
    elif page.mode.startswith("I"):
        page.load()
        samples = np.asarray(page, np.uint16)
    elif tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES and stored_bit_count > 8:
        raise UnsupportedError("stores 16-bit color in separate planes, which is unsupported")
    elif _has_16_bit_color(page):
        samples = _read_16_bit_color(page, file)
    else:
        return None

    if page.format == "JPEG2000":  # Pillow has already scaled the samples to 16 bits
        max_value = _MAX_UINT16
    elif bit_depth:
        max_value = min(2**bit_depth - 1, max_stored_value)
    else:
        # Some writers store the brightest sample in this tag, so only its bit length is used.
        tagged_bit_count = int(np.max(tags.get(Tag.MaxSampleValue, 0))).bit_length() or 16
        max_value = min(2 ** max(tagged_bit_count, 8) - 1, max_stored_value)
        if max_value == _MAX_UINT16:
            _reject_nearly_black(samples, display_name)
    _reject_mostly_clipped(samples, max_value, display_name)
    pixels = _scale_to_bytes(samples, max_value)
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = ~pixels
    return _expand_to_rgb(pixels)


def _format_example_depth(max_sample: np.number) -> str:
    """Return the `bit_depth` option with the smallest valid depth that holds `max_sample`."""
    return format_option("bit_depth", max(int(max_sample).bit_length(), BIT_DEPTHS[0]))


def _reject_nearly_black(samples: Samples, display_name: str) -> None:
    bright_sample_count = np.count_nonzero(samples >= _DARK_SAMPLE_LIMIT)
    if bright_sample_count <= samples.size * _MAX_OUTLIER_FRACTION and samples.any():
        percentile = np.quantile(samples, 1 - _MAX_OUTLIER_FRACTION, method="lower")
        raise InputError(
            f"{display_name} needs {format_option_name('bit_depth')}: it declares no bit depth "
            f"and would be nearly black, with {1 - _MAX_OUTLIER_FRACTION:.0%} of its samples "
            f"at or below {percentile} of {_MAX_UINT16}",
            f"pass the sensor's depth, such as {_format_example_depth(percentile)}, or "
            f"{format_option('bit_depth', 16)} if the image is dark; or save it with 8 bits",
        )


def _reject_mostly_clipped(samples: Samples, max_value: int, display_name: str) -> None:
    if np.count_nonzero(samples > max_value) > samples.size * _MAX_CLIPPED_FRACTION:
        raise InputError(
            f"{display_name} has samples of up to {samples.max()}, and most "
            f"exceed {max_value}, the "
            f"maximum for a bit depth of {max_value.bit_length()}",
            f"pass the sensor's depth, such as {_format_example_depth(samples.max())}",
        )


def _scale_to_bytes(samples: Samples, max_value: int) -> NDArray[np.uint8]:
    bit_count = max_value.bit_length()
    # Keep the top 8 bits, as Darknet does for 16-bit images.
    if bit_count >= 8 and max_value == 2**bit_count - 1:
        return (samples >> (bit_count - 8)).clip(max=255).astype(np.uint8)
    lookup_table = (
        np.rint(np.arange(_MAX_UINT16 + 1) * 255 / max_value).clip(max=255).astype(np.uint8)
    )
    return lookup_table[samples]


def _get_raw_mode(tile_arguments: object) -> str:
    return str(tile_arguments[0] if isinstance(tile_arguments, tuple) else tile_arguments)


def _has_16_bit_color(page: ImageFile) -> bool:
    return (
        page.format in ("PNG", "TIFF")
        and page.mode in ("RGB", "RGBA")
        and bool(page.tile)
        and _get_raw_mode(page.tile[0].args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")
    )


def _read_16_bit_color(page: ImageFile, file: BinaryIO) -> Samples:
    """Return 16-bit RGB samples by decoding `page` twice: for the high and for the low bytes."""
    samples = convert_to_rgb(page).astype(np.uint16)
    samples <<= 8
    low_byte_page = open_image(file)
    low_byte_page.seek(page.tell())
    for index, tile in enumerate(low_byte_page.tile):
        raw_mode = _get_raw_mode(tile.args)
        raw_mode = raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]]
        tile_arguments = (raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
        low_byte_page.tile[index] = tile._replace(args=tile_arguments)
    samples |= convert_to_rgb(low_byte_page)
    return samples


def _read_ppm_samples(page: ImageFile, file: BinaryIO) -> tuple[Samples, int]:
    """Return the samples and their declared maximum. Pillow would round color to 8 bits."""
    tile = page.tile[0]
    assert isinstance(tile.args, tuple)
    max_value, shape = tile.args[-1], (page.height, page.width, len(page.getbands()))
    dtype = np.dtype(">u2" if max_value > 255 else "u1")
    file.seek(tile.offset)
    sample_bytes = file.read(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(sample_bytes, dtype).reshape(shape).astype(np.uint16), max_value


def _expand_to_rgb(pixels: NDArray[np.uint8]) -> Image:
    pixels = np.atleast_3d(pixels)
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[:, :, :3]

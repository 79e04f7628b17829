"""Runs the image files of many requests as one stream, and isolates each file's errors."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

from darknet2trt.errors import Error, MachineError
from darknet2trt.media.image.reader import decode_image
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.model.image import Image
from darknet2trt.model.results import Result
from darknet2trt.runtime.detector import Detector, stream_tagged

_SOURCE_NAME = "the upload"


def detect_files(detector: Detector, encoded_images: Sequence[bytes]) -> list[Result | Error]:
    """Return a result or an error for each encoded image in `encoded_images`, in order."""
    results: dict[int, Result | Error] = {}

    def iter_readable_images() -> Iterator[tuple[int, Image]]:
        for index, image_or_error in enumerate(decoded_images):
            if isinstance(image_or_error, Error):
                results[index] = image_or_error
            else:
                yield index, image_or_error

    decode_image_bytes = partial(_decode_image_or_error, alpha=detector.signature.takes_alpha)
    with (
        closing(prefetch_map(decode_image_bytes, encoded_images)) as decoded_images,
        suppress(Error, MemoryError),
    ):
        for index, result in stream_tagged(detector, iter_readable_images()):
            results[index] = result
    # A stream's error does not identify the image, so the remaining images run individually.
    return [
        results[index] if index in results else _detect_single_image(detector, image_bytes)
        for index, image_bytes in enumerate(encoded_images)
    ]


def _decode_image_or_error(image_bytes: bytes, alpha: bool) -> Image | Error:
    try:
        return decode_image(image_bytes, _SOURCE_NAME, alpha=alpha)
    except Error as error:
        return error


def _detect_single_image(detector: Detector, image_bytes: bytes) -> Result | Error:
    try:
        return detector(
            decode_image(image_bytes, _SOURCE_NAME, alpha=detector.signature.takes_alpha)
        )
    except Error as error:
        return error
    except MemoryError:
        return MachineError(
            f"there is not enough memory for {_SOURCE_NAME}", "send a smaller image"
        )

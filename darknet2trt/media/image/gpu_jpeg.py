"""Decodes JPEG files in batches on a GPU, with nvImageCodec."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from itertools import chain
from typing import Any

from darknet2trt.errors import MachineError, format_option, format_option_name
from darknet2trt.media.device_image import CudaDevice, DeviceImage
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.media.sources import Source

_MAX_BATCH_SIZE = 32
_MAX_BATCH_PIXELS = 64_000_000
_MAX_FILE_BYTES = 64_000_000
_END_OF_IMAGE = b"\xff\xd9"
_DEFAULT_STREAM = 1

_Batch = list[tuple[Source, Any]]
"""Each source with its `CodeStream`, or with None if the CPU must decode it."""


@cache
def import_nvimgcodec() -> Any:
    """Return the `nvimgcodec` module. Raises MachineError if it is not installed."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # the CPU decoder reports invalid files
    try:
        from nvidia import nvimgcodec
    except ImportError:
        cause = f"{format_option_name('gpu_decode')} needs nvImageCodec, which is not installed"
        raise MachineError(cause, "install darknet2trt's `gpu-decode` extra") from None
    return nvimgcodec


def decode_jpegs(
    sources: Iterable[Source], device: CudaDevice
) -> Generator[tuple[Source, DeviceImage | None], None, None]:
    """Yield each source in order, with its image or, if the GPU does not decode it, with None."""
    decode_batch = partial(_decode_batch, device)
    batches = _split_into_batches(sources)
    with closing(prefetch_map(decode_batch, batches, worker_count=1)) as decoded_batches:
        yield from chain.from_iterable(decoded_batches)


def _split_into_batches(sources: Iterable[Source]) -> Iterator[_Batch]:
    batch: _Batch = []
    pixel_count = 0
    for source in sources:
        code_stream = _read_code_stream(source)
        batch.append((source, code_stream))
        pixel_count += 0 if code_stream is None else code_stream.width * code_stream.height
        if len(batch) == _MAX_BATCH_SIZE or pixel_count >= _MAX_BATCH_PIXELS:
            yield batch
            batch, pixel_count = [], 0
    if batch:
        yield batch


def _read_code_stream(source: Source) -> Any:
    path = source.path
    with suppress(OSError, RuntimeError):  # the CPU decoder reports the error
        if path and path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
            jpeg_bytes = path.read_bytes()
            # nvJPEG does not report a truncated file, and does not invert CMYK.
            if jpeg_bytes.endswith(_END_OF_IMAGE):
                code_stream = import_nvimgcodec().CodeStream(jpeg_bytes)
                is_supported = code_stream.codec_name == "jpeg" and code_stream.num_channels in (
                    1,
                    3,
                )
                if is_supported and code_stream.width * code_stream.height <= _MAX_BATCH_PIXELS:
                    return code_stream
    return None


def _decode_batch(device: CudaDevice, batch: _Batch) -> list[tuple[Source, DeviceImage | None]]:
    code_streams = [code_stream for _, code_stream in batch if code_stream is not None]
    decoded_images: Iterator[Any] = iter(())
    if code_streams:
        with device.activate():
            decoder = _create_decoder(device.index)
            decoded_images = iter(decoder.decode(code_streams, cuda_stream=_DEFAULT_STREAM))
    return [
        (
            source,
            None
            if code_stream is None
            else _create_device_image(next(decoded_images), device.index),
        )
        for source, code_stream in batch
    ]


@cache
def _create_decoder(device_index: int) -> Any:
    nvimgcodec = import_nvimgcodec()
    backend_kinds = nvimgcodec.BackendKind.HW_GPU_ONLY, nvimgcodec.BackendKind.HYBRID_CPU_GPU
    try:
        return nvimgcodec.Decoder(
            device_id=device_index, backends=list(map(nvimgcodec.Backend, backend_kinds))
        )
    except RuntimeError as error:
        cause = f"nvImageCodec cannot decode on GPU {device_index}: {error}"
        raise MachineError(cause, f"omit {format_option('gpu_decode')}") from None


def _create_device_image(image: Any, device_index: int) -> DeviceImage | None:
    if image is None:
        return None
    interface = image.__cuda_array_interface__
    height, width, _ = interface["shape"]
    row_stride = interface["strides"][0] if interface["strides"] else 3 * width
    return DeviceImage(image, device_index, interface["data"][0], height, width, row_stride)

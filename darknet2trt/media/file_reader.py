"""Reads image and video files, as sequences of events."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby, islice

from darknet2trt.errors import InputError
from darknet2trt.media.capture_options import DEFAULT_CAPTURE_OPTIONS, CaptureOptions
from darknet2trt.media.device_image import CudaDevice, DeviceImage
from darknet2trt.media.events import DecodedFrame, EndOfStream, Event
from darknet2trt.media.frame_staging import FrameStaging
from darknet2trt.media.image.gpu_jpeg import decode_jpegs
from darknet2trt.media.image.reader import read_pages
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.media.sources import Source, SourceType
from darknet2trt.parallel import get_core_count

_MAX_CONCURRENT_VIDEOS = min(get_core_count(), max(2, get_core_count() // 2), 8)
"""Each video's decoder has several threads of its own."""
_MAX_CHUNK_BYTES = 12_000_000
_MAX_CHUNK_FILE_COUNT = 8
"""One task decodes a chunk of files, since a task costs as much time as decoding a small file."""

_ImageSource = tuple[Source, DeviceImage | None]
"""An image file, and its pixels if the GPU has decoded it."""


@dataclass(frozen=True)
class DecodeOptions:
    """Decoder settings. See `read_image` for `alpha` and `bit_depth`."""

    alpha: bool = False
    bit_depth: int | None = None
    device: CudaDevice | None = None
    """The GPU that decodes supported JPEG and video files, or None to decode on the CPU."""
    capture: CaptureOptions = DEFAULT_CAPTURE_OPTIONS
    staging: FrameStaging | None = None
    """Set if the network runs on a GPU."""

    @property
    def allows_yuv(self) -> bool:
        return self.staging is not None and self.staging.allows_yuv

    def stage_events(self, events: Generator[Event, None, None]) -> Generator[Event, None, None]:
        return self.staging.stage_events(events) if self.staging else events


DEFAULT_DECODE_OPTIONS = DecodeOptions()


def create_file_readers(
    sources: Sequence[Source], decode_options: DecodeOptions
) -> list[Generator[Event, None, None]]:
    """Return event generators to run concurrently. Each source is read whole by one of them.

    Several videos are read at once only if a GPU runs the network, which leaves the cores free.
    """
    videos = [source for source in sources if source.source_type is SourceType.VIDEO]
    reader_count = min(len(videos), _MAX_CONCURRENT_VIDEOS)
    if reader_count < 2 or not decode_options.staging or decode_options.device:
        return [read_files(sources, decode_options)]
    other_sources = [source for source in sources if source.source_type is not SourceType.VIDEO]
    source_groups: list[Iterable[Source]] = [iter(videos)] * reader_count  # one shared iterator
    return [read_files(group, decode_options) for group in [*source_groups, other_sources] if group]


def read_files(
    sources: Iterable[Source], decode_options: DecodeOptions = DEFAULT_DECODE_OPTIONS
) -> Generator[Event, None, None]:
    """Yield the events of each source in order. Images are prefetched on worker threads."""
    device = decode_options.device
    for source_type, source_group in groupby(sources, key=lambda source: source.source_type):
        if source_type is SourceType.IMAGE:
            sources_with_images = (
                decode_jpegs(source_group, device)
                if device
                else ((source, None) for source in source_group)
            )
            with closing(sources_with_images):
                yield from _read_images(sources_with_images, decode_options)
        elif source_type is SourceType.VIDEO:
            from darknet2trt.media.video.capture import read_video_file  # PyAV is slow to import

            for source in source_group:
                yield from decode_options.stage_events(
                    read_video_file(
                        source, device, decode_options.capture, allows_yuv=decode_options.allows_yuv
                    )
                )
        else:
            for source in source_group:
                cause = f"{source.display_name} is in an unsupported format"
                yield EndOfStream(source, InputError(cause, "convert it to JPEG, PNG or MP4"))


def _read_images(sources: Iterator[_ImageSource], options: DecodeOptions) -> Iterator[Event]:
    """Yield the events of `sources`, decoded in chunks that suit the largest image so far."""
    max_image_bytes = 0

    def iter_chunks() -> Iterator[list[_ImageSource]]:
        while True:
            file_count = _MAX_CHUNK_BYTES // max_image_bytes if max_image_bytes else 1
            if not (chunk := list(islice(sources, min(max(file_count, 1), _MAX_CHUNK_FILE_COUNT)))):
                return
            yield chunk

    def start_decoding(chunk: list[_ImageSource]) -> Iterable[Event]:
        events = _decode_chunk(chunk, options)
        return chain([next(events)], events)

    with closing(prefetch_map(start_decoding, iter_chunks())) as event_groups:
        for event in chain.from_iterable(event_groups):
            if isinstance(event, DecodedFrame):
                max_image_bytes = max(max_image_bytes, event.image.nbytes)
            yield event


def _decode_chunk(chunk: list[_ImageSource], options: DecodeOptions) -> Iterator[Event]:
    """Decode up to `_MAX_CHUNK_BYTES` before yielding the first event, and the rest lazily."""
    events = chain.from_iterable(_create_image_events(*source, options) for source in chunk)
    decoded_events, size_bytes = [], 0
    try:
        for event in events:
            decoded_events.append(event)
            size_bytes += event.image.nbytes if isinstance(event, DecodedFrame) else 0
            if size_bytes > _MAX_CHUNK_BYTES:
                break
    except Exception:
        yield from decoded_events  # the files that precede an error are processed too
        raise
    yield from decoded_events
    yield from events


def _create_image_events(
    source: Source, device_image: DeviceImage | None, options: DecodeOptions
) -> Iterable[Event]:
    if device_image:
        return DecodedFrame(source, device_image), EndOfStream(source)
    return options.stage_events(_iter_image_events(source, options))


def _iter_image_events(
    source: Source, decode_options: DecodeOptions
) -> Generator[Event, None, None]:
    # Read one page ahead, because the page of a single-page image has no index.
    pending_page, page_index, read_error = None, -1, None
    staging = decode_options.staging
    try:
        for page in read_pages(
            source.uri,
            alpha=decode_options.alpha,
            bit_depth=decode_options.bit_depth,
            allocate_image=staging.stager.allocate_image if staging else None,
        ):
            if pending_page is not None:
                yield DecodedFrame(source, pending_page, page_index)
            pending_page, page_index = page, page_index + 1
    except InputError as error:
        read_error = error
    if pending_page is not None:
        yield DecodedFrame(source, pending_page, page_index if page_index or read_error else None)
    yield EndOfStream(source, read_error)

"""The `run` loop: read frames, pass them through the detector, and send results to writers."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.media.capture_options import DEFAULT_CAPTURE_OPTIONS, CaptureOptions
from darknet2trt.media.device_image import CudaDevice
from darknet2trt.media.events import DecodedFrame, EndOfStream, Event
from darknet2trt.media.file_reader import DecodeOptions
from darknet2trt.media.frame_staging import FrameStaging
from darknet2trt.media.image.gpu_jpeg import import_nvimgcodec
from darknet2trt.media.multiplexer import SourceMultiplexer
from darknet2trt.media.output import output_paths
from darknet2trt.media.output.label_writer import LabelWriter
from darknet2trt.media.output.ownership_tag import ANY_ANNOTATED_OUTPUT
from darknet2trt.media.output.writers import (
    RESULTS_FILE,
    AnnotatedImageWriter,
    JsonWriter,
    Writer,
)
from darknet2trt.media.sources import Source, SourceType, StreamTimeouts
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Result
from darknet2trt.parallel import iter_in_background
from darknet2trt.runtime.cuda_backend import CudaBackend
from darknet2trt.runtime.detector import Detector
from darknet2trt.storage.atomic_write import check_writable
from darknet2trt.storage.overwrite_policy import (
    check_output,
    is_replaceable,
    reject_input_overwrite,
)

_Output = tuple[DecodedFrame, Result] | EndOfStream


@dataclass(frozen=True)
class OutputPaths:
    """The paths given by `--json`, `--save` and `--yolo-labels`. None disables that output."""

    json: Path | None = None
    annotated_directory: Path | None = None
    label_directory: Path | None = None

    @property
    def directories(self) -> list[Path]:
        return [path for path in (self.annotated_directory, self.label_directory) if path]


def get_decode_device(detector: Detector, outputs: OutputPaths) -> CudaDevice:
    """Return the GPU that decodes images for `detector`, or raise if GPU decoding is unusable."""
    option_name = format_option_name("gpu_decode")
    if outputs.directories:
        output_name = format_option_name("save" if outputs.annotated_directory else "yolo_labels")
        cause = f"{option_name} leaves frames in GPU memory, but {output_name} encodes on the CPU"
        raise InputError(cause, f"omit {option_name} or {output_name}")
    if not isinstance(backend := detector.backend, CudaBackend):
        cause = f"{option_name} requires an engine, but this model runs on the CPU"
        raise InputError(cause, f"pass an engine from `darknet2trt build`, or omit {option_name}")
    import_nvimgcodec()
    return backend.loaded_engine.device


def check_capture_options(options: CaptureOptions, sources: Sequence[Source]) -> None:
    """Raise InputError if `options` are set, but none of `sources` is a video."""
    if options != DEFAULT_CAPTURE_OPTIONS and not any(
        source.is_live or source.source_type is SourceType.VIDEO for source in sources
    ):
        option_name = format_option_name(
            "capture_option" if options.ffmpeg_options else "frame_stride"
        )
        cause = f"{option_name} requires a video, a camera or a stream, got only images"
        raise InputError(cause, f"omit {option_name}")


class InferenceRun:
    """One pass of `sources` through a detector. `report_skip` receives each source's error."""

    def __init__(
        self, sources: Sequence[Source], report_skip: Callable[[InputError], None]
    ) -> None:
        self.frame_count = 0
        self.skipped_count = 0
        self.dropped_frame_counts: Counter[Source] = Counter()
        """The number of frames dropped from each live source because a newer frame arrived."""
        self._sources = sources
        self._report_skip = report_skip
        self._writers: list[Writer] = []
        self._outputs = OutputPaths()
        self._is_complete = False

    def add_writer(self, writer: Writer) -> None:
        self._writers.append(writer)

    def add_file_writers(
        self, outputs: OutputPaths, signature: Signature, model_files: Sequence[Path]
    ) -> None:
        """Add a writer for each path in `outputs`. All paths are validated before any inference."""
        if outputs.label_directory and not signature.is_detector:
            cause = f"{format_option_name('yolo_labels')} requires a detector, got a classifier"
            raise InputError(cause, f"use {format_option('json')}")
        self._outputs = outputs
        input_paths = [*model_files, *(source.path for source in self._sources if source.path)]
        output_directories = outputs.directories
        stems = (
            output_paths.assign_stems(self._sources, output_directories)
            if output_directories
            else {}
        )
        if outputs.label_directory:
            label_paths = output_paths.get_label_paths(stems, outputs.label_directory)
            reject_input_overwrite(label_paths.values(), input_paths)
            # An annotated page has the same name as its label file, and may have the same path.
            shares_directory = len({path.resolve() for path in output_directories}) < len(
                output_directories
            )
            self.add_writer(
                LabelWriter(
                    outputs.label_directory,
                    label_paths,
                    signature,
                    self._record_skip,
                    saves_pages=not shares_directory,
                )
            )
        if outputs.annotated_directory:
            annotated_paths = output_paths.AnnotatedOutputPaths(stems, outputs.annotated_directory)
            reject_input_overwrite(annotated_paths.default_paths.values(), input_paths)
            for path in annotated_paths.default_paths.values():
                if not is_replaceable(path, ANY_ANNOTATED_OUTPUT):
                    check_output(path, ANY_ANNOTATED_OUTPUT)
            self.add_writer(AnnotatedImageWriter(annotated_paths, signature))
        if outputs.json:
            check_output(outputs.json, RESULTS_FILE, input_paths)
        for directory in output_directories:
            check_writable(directory / "results")
        if outputs.json:
            self.add_writer(JsonWriter(outputs.json, signature))

    def process_frames(
        self,
        detector: Detector,
        stop_event: threading.Event,
        timeouts: StreamTimeouts,
        *,
        latest: bool = False,
        bit_depth: int | None = None,
        decode_device: CudaDevice | None = None,
        capture_options: CaptureOptions = DEFAULT_CAPTURE_OPTIONS,
    ) -> None:
        """Process frames until the sources end or `stop_event` is set, then drain the pipeline.

        Reader threads decode, one thread submits batches, and the calling thread runs the writers.
        """
        decode_options = DecodeOptions(
            detector.signature.takes_alpha,
            bit_depth,
            decode_device,
            capture_options,
            self._get_staging(detector),
        )
        multiplexer = SourceMultiplexer(
            self._sources,
            timeouts,
            latest=latest,
            options=decode_options,
            batch_size=detector.backend.opt_batch_size,
        )
        self.dropped_frame_counts = multiplexer.dropped_frame_counts
        batches = iter_in_background(
            _detect_batches(detector, multiplexer.iter_ready_events(stop_event))
        )
        # The multiplexer closes first, since the submitting thread may be waiting for it.
        with closing(batches), closing(multiplexer):
            for batch in batches:
                for output in batch:
                    if isinstance(output, EndOfStream):
                        self._handle_end_of_stream(output)
                    else:
                        self.frame_count += 1
                        _write_result(iter(self._writers), *output)
                self._flush_writers()
        if stop_event.is_set():
            return
        if not self.frame_count:
            raise InputError("none of the sources could be read", "see the reasons above")
        self._is_complete = not self.skipped_count

    def close(self) -> None:
        """Close every writer. If a writer fails, the remaining outputs are closed as incomplete."""

        def close_writer(writer: Writer) -> None:
            was_complete, self._is_complete = self._is_complete, False
            writer.close(is_complete=was_complete)
            self._is_complete = was_complete

        with ExitStack() as stack:
            for writer in reversed(self._writers):
                stack.callback(close_writer, writer)

    def _get_staging(self, detector: Detector) -> FrameStaging | None:
        if not isinstance(backend := detector.backend, CudaBackend):
            return None
        return FrameStaging(
            backend,
            keeps_pixels=bool(self._outputs.directories),
            allows_yuv=not self._outputs.label_directory,
        )

    def _flush_writers(self) -> None:
        for writer in self._writers:
            writer.flush()

    def _handle_end_of_stream(self, end_of_stream: EndOfStream) -> None:
        if end_of_stream.error:
            self._record_skip(end_of_stream.error)
        for writer in self._writers:
            writer.end_source(end_of_stream)

    def _record_skip(self, error: InputError) -> None:
        if len(self._sources) == 1 and not self.frame_count:
            raise error
        self.skipped_count += 1
        self._flush_writers()  # earlier results precede the message
        self._report_skip(error)


def _write_result(writers: Iterator[Writer], frame: DecodedFrame, result: Result) -> None:
    """Pass `frame` to each of `writers`, even if an earlier one raises."""
    try:
        for writer in writers:
            writer.write(frame, result)
    except BaseException:
        _write_result(writers, frame, result)
        raise


def _detect_batches(
    detector: Detector, event_groups: Iterator[Iterator[Event]]
) -> Generator[list[_Output], None, None]:
    """Yield the outputs of each batch. An EndOfStream follows the last result of its source."""
    batch_size = detector.backend.opt_batch_size
    pending_events: deque[Event] = deque()

    def iter_images(events: Iterator[Event]) -> Iterator[object]:
        for event in events:
            pending_events.append(event)
            if isinstance(event, DecodedFrame):
                yield event.staged_image or event.image

    def pop_ended_streams() -> Iterator[EndOfStream]:
        while pending_events and isinstance(event := pending_events[0], EndOfStream):
            pending_events.popleft()
            yield event

    for events in event_groups:
        outputs: list[_Output] = []
        try:
            with closing(detector.stream(iter_images(events), copy=False)) as results:
                for result_count, result in enumerate(results, start=1):
                    while isinstance(event := pending_events.popleft(), EndOfStream):
                        outputs.append(event)
                    outputs.append((event, result))
                    if result_count % batch_size == 0:
                        yield outputs
                        outputs = []
        except Exception:
            yield outputs  # the results that precede an error are written too
            raise
        yield [*outputs, *pop_ended_streams()]

"""Result writers. Each leaves valid files even if the run fails or is interrupted."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from darknet2trt.media.events import DecodedFrame, EndOfStream
from darknet2trt.media.image.reader import encode_image
from darknet2trt.media.output import result_formats
from darknet2trt.media.output.annotation import annotate, draw_result
from darknet2trt.media.output.canvas import YuvCanvas
from darknet2trt.media.output.output_paths import AnnotatedOutputPaths
from darknet2trt.media.output.ownership_tag import create_ownership_tag
from darknet2trt.media.output.task_queue import TaskQueue
from darknet2trt.media.prefetch import WORKER_COUNT
from darknet2trt.media.sources import Source
from darknet2trt.media.yuv_image import YuvImage
from darknet2trt.model.image import Image
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Result
from darknet2trt.storage.atomic_write import is_pipe, translate_write_errors, write_atomically
from darknet2trt.storage.overwrite_policy import OutputKind, read_json_keys
from darknet2trt.storage.partial_output import PartialOutput

if TYPE_CHECKING:
    from darknet2trt.media.video.encoder import VideoEncoder


def _is_results_file(path: Path) -> bool:
    keys = read_json_keys(path)
    return {"source", "width", "height"} <= keys and not keys.isdisjoint({"detections", "classes"})


RESULTS_FILE = OutputKind("a results file", _is_results_file, allow_pipe=True)


class Writer:
    """Base class of the consumers of per-frame results."""

    def write(self, frame: DecodedFrame, result: Result) -> None:
        """Write the `result` of `frame`."""
        raise NotImplementedError

    def end_source(self, event: EndOfStream) -> None:
        """Handle the end of one source."""

    def flush(self) -> None:
        """Write any buffered results, since the next result may take long to arrive."""

    def close(self, *, is_complete: bool) -> None:
        """Finalize the output. It replaces an existing file only if `is_complete`."""


class JsonWriter(Writer):
    """Writes one JSON line for each frame to `path`."""

    def __init__(self, path: Path, signature: Signature) -> None:
        self._path = path
        self._signature = signature
        self._partial_output = None if is_pipe(path) else PartialOutput(path)
        self._complete_line_bytes = 0
        with translate_write_errors(path):
            self._file = (self._partial_output.file if self._partial_output else path).open(
                "wb", buffering=0
            )

    def write(self, frame: DecodedFrame, result: Result) -> None:
        unwritten_bytes = line_bytes = result_formats.format_json_line(
            frame, result, self._signature
        ).encode()
        with translate_write_errors(self._path):
            while unwritten_bytes:
                unwritten_bytes = unwritten_bytes[self._file.write(unwritten_bytes) :]
        self._complete_line_bytes += len(line_bytes)

    def close(self, *, is_complete: bool) -> None:
        with translate_write_errors(self._path), self._file:
            if self._partial_output:  # remove the partial line that a full disk leaves
                self._file.truncate(self._complete_line_bytes)
        if self._partial_output:
            self._partial_output.finalize_file(is_complete=is_complete)


class AnnotatedImageWriter(Writer):
    """Annotates and encodes frames on a thread pool for images, and on one thread per video."""

    def __init__(self, output_paths: AnnotatedOutputPaths, signature: Signature) -> None:
        self._output_paths = output_paths
        self._signature = signature
        self._image_executor = ThreadPoolExecutor(WORKER_COUNT)
        self._videos: dict[Source, tuple[VideoEncoder, ThreadPoolExecutor]] = {}
        self._tasks: TaskQueue[None] = TaskQueue()

    def write(self, frame: DecodedFrame, result: Result) -> None:
        if frame.timing:
            encoder, executor = self._videos.get(frame.source) or self._start_video(frame)
            task = executor.submit(self._encode_video_frame, frame, result, encoder)
        else:
            task = self._image_executor.submit(
                self._save_image, frame, result, self._output_paths.reserve_path(frame)
            )
        self._tasks.add_task(task, frame.image.nbytes)

    def end_source(self, event: EndOfStream) -> None:
        if event.source in self._videos:
            is_complete = event.error is None and not event.source.is_live
            self._close_video(event.source, is_complete=is_complete, end_time=event.end_time)

    def close(self, *, is_complete: bool) -> None:
        with ExitStack() as stack:
            for source in self._videos:  # a video that is still open was interrupted
                stack.callback(self._close_video, source, is_complete=False)
            self._image_executor.shutdown()
            self._tasks.wait_for_all_tasks()

    def _start_video(self, frame: DecodedFrame) -> tuple["VideoEncoder", ThreadPoolExecutor]:
        from darknet2trt.media.video.encoder import VideoEncoder  # PyAV is slow to import

        encoder = VideoEncoder(
            self._output_paths.reserve_path(frame), create_ownership_tag(frame.source)
        )
        self._videos[frame.source] = encoder, ThreadPoolExecutor(1)
        return self._videos[frame.source]

    def _close_video(
        self, source: Source, *, is_complete: bool, end_time: Fraction | None = None
    ) -> None:
        if is_complete:
            self._tasks.wait_for_all_tasks()  # raises if a frame failed to encode
        encoder, executor = self._videos.pop(source)
        executor.shutdown()
        encoder.close(is_complete=is_complete, end_time=end_time)

    def _save_image(self, frame: DecodedFrame, result: Result, path: Path) -> None:
        encoded_bytes = encode_image(self._annotate_frame(frame, result), path.suffix)
        write_atomically(path, encoded_bytes + create_ownership_tag(frame.source), durable=False)

    def _encode_video_frame(
        self, frame: DecodedFrame, result: Result, encoder: "VideoEncoder"
    ) -> None:
        from darknet2trt.media.video.planar_yuv import convert_to_writable_frame, get_plane_arrays

        assert frame.timing
        if isinstance(frame.image, YuvImage):
            video_frame = convert_to_writable_frame(frame.image)
            canvas = YuvCanvas(get_plane_arrays(video_frame), frame.image.conversion)
            draw_result(canvas, result, self._signature.names)
            encoder.write(video_frame, frame.timing)
        else:
            encoder.write(self._annotate_frame(frame, result), frame.timing)

    def _annotate_frame(self, frame: DecodedFrame, result: Result) -> Image:
        assert isinstance(frame.image, np.ndarray)  # `run` keeps the pixels, in host memory
        return annotate(frame.image, result, self._signature.names)

"""The terminal output of `run`: results, a progress bar and a summary."""

import logging
import sys
import time
from collections.abc import Sequence
from contextlib import closing

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from darknet2trt import signals
from darknet2trt.cli import terminal
from darknet2trt.cli.model_argument import OpenedModel
from darknet2trt.cli.summary import pluralize
from darknet2trt.media.capture_options import CaptureOptions
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.output import result_formats
from darknet2trt.media.output.writers import Writer
from darknet2trt.media.sources import Source, StreamTimeouts
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Result
from darknet2trt.workflows.inference import InferenceRun, OutputPaths, get_decode_device

log = logging.getLogger(__name__)


def process_sources(
    opened_model: OpenedModel,
    sources: Sequence[Source],
    output_paths: OutputPaths,
    timeouts: StreamTimeouts,
    *,
    prints_json: bool,
    latest: bool,
    gpu_decode: bool,
    bit_depth: int | None,
    capture_options: CaptureOptions,
) -> int:
    """Run inference on `sources`, write the results, and return the number of skipped inputs.

    After Ctrl-C, the frames in flight are completed before KeyboardInterrupt is raised.
    """
    decode_device = get_decode_device(opened_model.detector, output_paths) if gpu_decode else None
    inference_run = InferenceRun(sources, lambda error: terminal.show_error(error, "skipped"))
    with signals.defer_interrupts() as stop_event:
        with closing(inference_run):
            inference_run.add_writer(_ResultPrinter(opened_model.signature, as_json=prints_json))
            inference_run.add_file_writers(output_paths, opened_model.signature, opened_model.files)
            inference_run.add_writer(progress_meter := _ProgressMeter(sources))
            inference_run.process_frames(
                opened_model.detector,
                stop_event,
                timeouts,
                latest=latest,
                bit_depth=bit_depth,
                decode_device=decode_device,
                capture_options=capture_options,
            )
        for source, dropped_count in (+inference_run.dropped_frame_counts).items():
            log.info("%s: skipped %s", source.display_name, pluralize(dropped_count, "stale frame"))
        skipped_suffix = (
            f"; skipped {inference_run.skipped_count}" if inference_run.skipped_count else ""
        )
        log.info(
            "%s, %s%s",
            pluralize(inference_run.frame_count, "frame"),
            progress_meter.format_rate(),
            skipped_suffix,
        )
        if output_paths.annotated_directory and inference_run.frame_count:
            log.info("Saved the annotated images in %s", output_paths.annotated_directory)
    return inference_run.skipped_count


class _ResultPrinter(Writer):
    def __init__(self, signature: Signature, *, as_json: bool) -> None:
        self._signature = signature
        self._format_result = (
            result_formats.format_json_line if as_json else result_formats.format_table
        )

    def write(self, frame: DecodedFrame, result: Result) -> None:
        print(self._format_result(frame, result, self._signature), end="")

    def flush(self) -> None:
        print(end="", flush=True)


class _ProgressMeter(Writer):
    """Counts frames. On a terminal, also shows a progress bar with the frame rate."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._frame_count = 0
        self._start_time = time.perf_counter()
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            console=terminal.create_console(),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not sys.stderr.isatty(),
        )
        self._total_count = None if any(source.is_live for source in sources) else len(sources)
        self._task_id = self._progress.add_task("", total=self._total_count)
        self._progress.start()

    def write(self, frame: DecodedFrame, result: Result) -> None:
        self._frame_count += 1
        if self._progress.disable:
            return
        if self._total_count and frame.frame_index == 0 and frame.frame_count:
            self._total_count += frame.frame_count - 1
        elif self._total_count and frame.frame_index and not frame.frame_count:
            self._total_count += 1
        self._progress.update(
            self._task_id,
            completed=self._frame_count,
            total=self._total_count,
            description=self.format_rate(),
        )

    def format_rate(self) -> str:
        return f"{self._frame_count / (time.perf_counter() - self._start_time):.1f} frames/s"

    def close(self, *, is_complete: bool) -> None:
        if not self._progress.disable:
            self._progress.stop()

"""Writes results as a Darknet data set: label files, class names, and the frames of videos."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from darknet2trt.errors import InputError
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.image.reader import encode_image
from darknet2trt.media.output.output_paths import CLASS_NAMES_FILE, get_frame_path
from darknet2trt.media.output.result_formats import format_darknet_labels
from darknet2trt.media.output.task_queue import TaskQueue
from darknet2trt.media.output.writers import Writer
from darknet2trt.media.prefetch import WORKER_COUNT
from darknet2trt.media.sources import Source
from darknet2trt.model.class_names import read_listed_names
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Detections, Result
from darknet2trt.storage.atomic_write import translate_write_errors, write_atomically


class LabelWriter(Writer):
    """Writes a label file for each image or frame, and never replaces an existing file.

    An existing label file may contain manual corrections, and an empty one marks an image that has
    no objects. If a file differs from the new one, `on_skip` is called instead. `saves_pages`
    selects whether the pages of a multi-page image are saved, as the frames of a video are.
    """

    def __init__(
        self,
        label_directory: Path,
        label_paths: Mapping[Source, Path],
        signature: Signature,
        on_skip: Callable[[InputError], None],
        *,
        saves_pages: bool,
    ) -> None:
        self._label_paths = label_paths
        self._on_skip = on_skip
        self._saves_pages = saves_pages
        self._executor = ThreadPoolExecutor(WORKER_COUNT)
        self._tasks = TaskQueue(self._write_files)
        self._names_path = label_directory / CLASS_NAMES_FILE
        self._unwritten_names = _format_class_names(signature)
        with translate_write_errors(self._names_path):
            existing_names = self._names_path.read_bytes() if self._names_path.exists() else b""
        if existing_names:
            if existing_names != self._unwritten_names:
                _check_class_names(self._names_path, signature)
            self._unwritten_names = b""

    def write(self, frame: DecodedFrame, result: Result) -> None:
        assert isinstance(result, Detections)
        if self._unwritten_names:
            write_atomically(self._names_path, self._unwritten_names)
            self._unwritten_names = b""
        label_path = get_frame_path(self._label_paths[frame.source], frame)
        label_bytes = format_darknet_labels(frame, result).encode()
        if frame.timing or (frame.frame_index is not None and self._saves_pages):
            task = self._executor.submit(_encode_frame_files, frame, label_path, label_bytes)
            self._tasks.add_task(task, frame.image.nbytes)
        else:
            self._write_files({label_path: label_bytes})

    def close(self, *, is_complete: bool) -> None:
        self._executor.shutdown()
        self._tasks.wait_for_all_tasks()

    def _write_files(self, contents: dict[Path, bytes]) -> None:
        """Write all of `contents` or none, so that labels are never paired with another image."""
        missing_paths = []
        for path, content in contents.items():
            with translate_write_errors(path):
                if not path.exists():
                    missing_paths.append(path)
                elif not path.is_file() or path.read_bytes() != content:
                    cause = f"{path} exists with different content, so it was not overwritten"
                    self._on_skip(InputError(cause, "move or delete it to write new labels"))
                    return
        for path in missing_paths:
            write_atomically(path, contents[path], durable=False)


def _encode_frame_files(
    frame: DecodedFrame, label_path: Path, label_bytes: bytes
) -> dict[Path, bytes]:
    assert isinstance(frame.image, np.ndarray)  # with labels, `run` keeps each frame in RGB
    jpeg_bytes = encode_image(frame.image[..., :3], ".jpg")
    return {label_path: label_bytes, label_path.with_suffix(".jpg"): jpeg_bytes}


def _format_class_names(signature: Signature) -> bytes:
    class_names = signature.get_class_names()
    # A line break in a name would shift the IDs of the later classes.
    return "".join(" ".join(name.splitlines()) + "\n" for name in class_names).encode()


def _check_class_names(names_path: Path, signature: Signature) -> None:
    """Raise InputError if `names_path` gives a class ID another name. Extra classes are allowed."""
    listed_names = read_listed_names(names_path)
    for class_id, expected_name in enumerate(signature.get_class_names()):
        if class_id >= len(listed_names):
            difference = f"has {len(listed_names)} classes, but the model has {signature.classes}"
        elif signature.names and listed_names[class_id] != expected_name:
            difference = (
                f"names class {class_id} `{listed_names[class_id]}`, "
                f"but the model names it `{expected_name}`"
            )
        else:
            continue
        raise InputError(f"{names_path} {difference}", "write the labels to another directory")

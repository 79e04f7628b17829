"""Runs detection on a set of images in a Ray Data pipeline, with one Detector per actor."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from darknet2trt.errors import InputError, MachineError
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.image.reader import read_image_or_error
from darknet2trt.media.output.result_formats import create_record
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.media.sources import Source, SourceType, find_images
from darknet2trt.model.image import Image
from darknet2trt.model.loader import LoadRequest, load_network
from darknet2trt.model.network import Network, Signature
from darknet2trt.options import check_bit_depth
from darknet2trt.reference.preprocess import require_image_input
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.backend_factory import read_metadata
from darknet2trt.runtime.class_filter import require_detector
from darknet2trt.runtime.detector import Detector, stream_tagged
from darknet2trt.storage.file_extensions import is_model_file, is_onnx_file
from darknet2trt.storage.files import PathLike

try:
    import pyarrow as pa
    import ray
    import ray.data
except ImportError as error:
    raise MachineError(
        f"Ray Data cannot be imported: {error}",
        "run `pip install '.[ray]'` in darknet2trt's source directory",
    ) from None

# Images per task: enough to amortize the call overhead, and few enough to balance the load.
_GPU_TASK_SIZE, _CPU_TASK_SIZE = 256, 16


def detect_images(
    source: PathLike | Network,
    images: PathLike | Iterable[PathLike],
    *,
    threshold: float | None = None,
    nms: float | None = None,
    agnostic_nms: bool = False,
    bit_depth: int | None = None,
    actors: int | None = None,
) -> "ray.data.Dataset":
    """Return a lazy Dataset with a row for each image, in any order.

    A row has the fields of `run`'s JSON, and `error` for an image that cannot be read.

    Args:
        source: As for `Detector`. Each actor reserves one GPU for an engine, or else one CPU.
        images: A directory, a glob, a Darknet image list, or an iterable of paths.
        threshold: As for `Detector`.
        nms: As for `Detector`.
        agnostic_nms: As for `Detector`.
        bit_depth: As for `read_image`.
        actors: The maximum number of actors. Defaults to the cluster's GPU or CPU count.

    Raises:
        InputError: The source cannot be used, there are no images, or an argument is out of range.
        MachineError: The source is an engine, and the cluster has no GPU.
    """
    if actors is not None and actors < 1:
        raise InputError(f"actors must be at least 1, got {actors}", "pass actors=1 or more")
    check_bit_depth(bit_depth)
    image_paths = list(
        find_images([os.fspath(images)]) if isinstance(images, str | os.PathLike) else images
    )
    if not image_paths:
        raise InputError(
            "images must contain at least 1 file, got 0",
            "pass a directory, a glob or a list of files",
        )
    resolved_source, signature = _resolve_source(source)
    require_image_input(signature)
    thresholds = Thresholds.create(*signature.resolve_thresholds(threshold, nms), agnostic_nms)
    if agnostic_nms:
        require_detector(signature, "agnostic_nms")
    uses_gpu = isinstance(resolved_source, Path) and not is_onnx_file(resolved_source)
    # The object store copies a model once per node. `ray.put` also starts Ray if necessary.
    source_ref = ray.put(resolved_source)
    resource_count = int(ray.cluster_resources().get("GPU" if uses_gpu else "CPU", 0))
    if uses_gpu and not resource_count:
        raise MachineError(
            "an engine requires at least 1 GPU, but the Ray cluster has 0",
            "start a GPU node first, or pass the .cfg to run on CPUs",
        )
    actor_count = max(1, min(actors or resource_count, len(image_paths)))
    task_size = min(
        _GPU_TASK_SIZE if uses_gpu else _CPU_TASK_SIZE, -(-len(image_paths) // actor_count)
    )
    # The columns hold bytes, because a file name may be invalid UTF-8. The paths are absolute,
    # because an actor has its own working directory.
    path_table = pa.table(
        {
            "name": [os.fsencode(image_path) for image_path in image_paths],
            "path": [os.fsencode(Path(image_path).absolute()) for image_path in image_paths],
        }
    )
    task_count = -(-len(image_paths) // task_size)
    path_dataset: ray.data.Dataset = ray.data.from_arrow(path_table, override_num_blocks=task_count)
    return path_dataset.map_batches(
        _DetectorActor,
        fn_constructor_args=(source_ref, thresholds, bit_depth),
        compute=ray.data.ActorPoolStrategy(
            min_size=1, max_size=actor_count, initial_size=actor_count
        ),
        batch_size=task_size,
        batch_format="pyarrow",
        num_cpus=0 if uses_gpu else 1,
        num_gpus=1 if uses_gpu else 0,
    )


def _resolve_source(source: PathLike | Network) -> tuple[Path | Network, Signature]:
    """Read `source` in the driver, so that an invalid file raises here, not in an actor."""
    if not isinstance(source, Network):
        path = Path(source)
        if not is_model_file(path):
            return path.absolute(), read_metadata(path).signature
        source = load_network(LoadRequest(path))
    return source, source.signature


class _DetectorActor:
    def __init__(self, source_ref: Any, thresholds: Thresholds, bit_depth: int | None) -> None:
        self._bit_depth = bit_depth
        # Ray exposes one GPU to an actor, as device 0. A CPU actor has one core, hence threads=1.
        self._detector = Detector(
            ray.get(source_ref),
            threshold=thresholds.score,
            nms=thresholds.nms,
            agnostic_nms=thresholds.is_agnostic,
            threads=1,
        )

    def __call__(self, task: pa.Table) -> pa.Table:
        signature = self._detector.signature
        rows: list[dict[str, Any]] = []

        def iter_readable_images() -> Iterator[tuple[DecodedFrame, Image]]:
            for encoded_name, image_or_error in zip(
                task["name"].to_pylist(), decoded_images, strict=True
            ):
                source = Source(SourceType.IMAGE, _escape_invalid_utf8(encoded_name))
                if isinstance(image_or_error, InputError):
                    cause = _escape_invalid_utf8(image_or_error.cause)
                    rows.append({"source": source.display_name, "error": cause})
                else:
                    yield DecodedFrame(source, image_or_error), image_or_error

        image_paths = map(os.fsdecode, task["path"].to_pylist())
        read_image = partial(
            read_image_or_error, alpha=signature.takes_alpha, bit_depth=self._bit_depth
        )
        with closing(prefetch_map(read_image, image_paths)) as decoded_images:
            for frame, result in stream_tagged(self._detector, iter_readable_images()):
                rows.append(create_record(frame, result, signature))
        return pa.Table.from_pylist(rows, _create_schema(signature))


def _escape_invalid_utf8(text: str | bytes) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")


def _create_schema(signature: Signature) -> pa.Schema:
    """Return an explicit schema, so that a task without detections has the same columns."""
    fields = {"class_id": pa.int64(), "name": pa.string(), "score": pa.float64()}
    if signature.is_detector:
        fields["xyxy"] = pa.list_(pa.float64())
    return pa.schema(
        {
            "source": pa.string(),
            "width": pa.int64(),
            "height": pa.int64(),
            "detections" if signature.is_detector else "classes": pa.list_(pa.struct(fields)),
            "error": pa.string(),
        }
    )

"""The Detector, which runs an engine on a GPU, or an ONNX file or a model on the CPU."""

import copy
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, Generic, cast

from typing_extensions import Self, TypeVar

from darknet2trt.errors import InputError
from darknet2trt.limits import check_pixel_count
from darknet2trt.media.image.loading import load_image, load_images
from darknet2trt.model.image import Image
from darknet2trt.model.loader import replace_class_names
from darknet2trt.model.network import Network, Signature
from darknet2trt.model.results import Detections, Result
from darknet2trt.reference.preprocess import require_image_input
from darknet2trt.runtime.backend import Backend, Thresholds
from darknet2trt.runtime.backend_factory import open_backend
from darknet2trt.runtime.class_filter import ClassFilter, require_detector
from darknet2trt.runtime.request_pool import InferRequestPool
from darknet2trt.storage.files import PathLike

TagT = TypeVar("TagT")
ResultT = TypeVar("ResultT", bound=Result, default=Detections, covariant=True)

_MAX_CONCURRENT_CALLS = 4


class Detector(Generic[ResultT]):
    """Detects objects in images, or classifies them. Thread-safe.

    An image is a uint8 array of shape (height, width, 3) in RGB order, or (height, width) for
    gray. It may be a NumPy array with any strides or, for an engine, an array on the same GPU.
    A fourth channel is alpha, which only a network with four channels reads. An image may also be
    the path of an image file, or a Pillow image.

    Results are `Detections`, or `Classifications` if the network has no head. To declare the
    latter to a type checker, write `Detector[Classifications](...)`.

    Args:
        source: An engine, which runs on the GPU. Or an exported ONNX file, a cfg, a .wts or a
            loaded `Model`, which run on the CPU: in ONNX Runtime if it is installed.
        weights: The weights file of a cfg. Default: the `.weights` file next to the cfg.
        threshold: Keep detections whose score exceeds this value. By default, the value that
            the engine or ONNX file stores, or 0.25.
        nms: Within a class, drop a box whose overlap with a higher-scoring box exceeds `nms`.
            By default, the stored value, or 0.45.
        agnostic_nms: Return one box per object: each box has only its best class, and NMS
            compares the boxes of all classes. `classes` is applied afterwards.
        classes: Keep only these classes, by name or ID. By default, all without `dont_show`.
        best_class: Keep only the highest-scoring class of each box after NMS, as trackers need.
        names: A names or `.data` file that overrides the class names of `source`.
        device: The index of the GPU that runs an engine.
        threads: The thread count of ONNX Runtime. By default, one per core.
        reference: Run a model in the NumPy reference, even if ONNX Runtime is installed.

    Raises:
        InputError: A file cannot be used, or an argument is out of range.
        MachineError: An engine lacks a GPU or TensorRT, or an ONNX file lacks ONNX Runtime.
    """

    def __init__(
        self,
        source: PathLike | Network,
        *,
        weights: PathLike | None = None,
        threshold: float | None = None,
        nms: float | None = None,
        agnostic_nms: bool = False,
        classes: str | int | Iterable[str | int] | None = None,
        best_class: bool = False,
        names: PathLike | None = None,
        device: int = 0,
        threads: int | None = None,
        reference: bool = False,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(
                f"threads must be at least 1, got {threads}", "pass a positive count, or omit it"
            )
        backend = open_backend(source, weights, device=device, threads=threads, reference=reference)
        require_image_input(backend.signature)
        self.signature: Signature = replace_class_names(backend.signature, names)
        self.thresholds = Thresholds.create(
            *self.signature.resolve_thresholds(threshold, nms), agnostic_nms
        )
        if agnostic_nms:
            require_detector(self.signature, "agnostic_nms")
        self._class_filter = ClassFilter(self.signature, classes, best_class)
        self._pool = InferRequestPool(backend)
        # Each concurrent call allocates a request, so this bounds memory use.
        self._call_semaphore = threading.Semaphore(_MAX_CONCURRENT_CALLS)

    @cached_property
    def names(self) -> list[str]:
        """The name of each class, by `class_id`. Without a names file, a name is the class ID."""
        return self.signature.get_class_names()

    @property
    def backend(self) -> Backend:
        """The backend that runs the network. See its `device_name` and `runtime_name`."""
        self._pool.require_open()
        return self._pool.backend

    def __call__(
        self, image: Any, *, threshold: float | None = None, nms: float | None = None
    ) -> ResultT:
        """Return the result for one image.

        Args:
            image: An array, a path or a Pillow image, as described in the class docstring.
            threshold: Overrides the Detector's `threshold` for this call.
            nms: Overrides the Detector's `nms` for this call.

        Raises:
            InputError: `image` is not a readable image, or the Detector is closed.
            CheckError: The network's output contains NaN or infinity.
        """
        image = load_image(image, self.signature.takes_alpha)
        with self._call_semaphore, self._pool.hold_reference():
            result = self._pool.detect(image, self._resolve_thresholds(threshold, nms))
        return cast(ResultT, self._class_filter.apply(result))

    def stream(
        self,
        images: Iterable[Any],
        *,
        threshold: float | None = None,
        nms: float | None = None,
        copy: bool = True,
    ) -> Generator[ResultT, None, None]:
        """Yield the results for many images, in order, with several batches in flight.

        Args:
            images: Each image is copied before the next is requested, so they may share one buffer.
            threshold: Overrides the Detector's `threshold` for this stream.
            nms: Overrides the Detector's `nms` for this stream.
            copy: Pass False if no image changes until its result is yielded, which is faster. This
                is assumed for a list or a tuple.

        Raises:
            InputError, CheckError: As for a single image. If `images` raises, the results of the
                preceding images are yielded first.
        """
        self._pool.require_open()
        copy_input = copy and type(images) not in (list, tuple)
        images = load_images(images, self.signature.takes_alpha)
        thresholds = self._resolve_thresholds(threshold, nms)
        return self._filter_results(self._pool.stream(images, thresholds, copy_input=copy_input))

    def pinned_frame(self, height: int, width: int) -> Image:
        """Return an uninitialized image in pinned memory, which the GPU reads directly.

        Decoding into it saves a copy for each frame. On the CPU it is an ordinary array.

        Raises:
            InputError: `height` or `width` is below 1, or the pixel count exceeds the limit.
        """
        for name, value in (("height", height), ("width", width)):
            if value < 1:
                raise InputError(
                    f"{name} must be at least 1, got {value}",
                    f"pass a positive size instead of {width}x{height}",
                )
        check_pixel_count(width, height, "the frame")
        return self.backend.allocate_pinned_frame(
            (height, width, 4 if self.signature.takes_alpha else 3)
        )

    def close(self) -> None:
        """Free the memory, now or when the calls and streams in progress have ended."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _resolve_thresholds(self, threshold: float | None, nms: float | None) -> Thresholds:
        defaults = self.thresholds
        return Thresholds.create(
            defaults.score if threshold is None else threshold,
            defaults.nms if nms is None else nms,
            defaults.is_agnostic,
        )

    def _filter_results(
        self, results: Generator[Result, None, None]
    ) -> Generator[ResultT, None, None]:
        with self._pool.hold_reference(), closing(results):
            for result in results:
                yield cast(ResultT, self._class_filter.apply(result))


def include_hidden_classes(detector: Detector[ResultT]) -> Detector[ResultT]:
    """Return a Detector that shares `detector`'s backend, and reports `dont_show` classes too."""
    detector = copy.copy(detector)
    detector._class_filter = copy.copy(detector._class_filter)
    detector._class_filter.hidden_classes = ()
    return detector


def stream_tagged(
    detector: Detector[ResultT], tagged_images: Iterable[tuple[TagT, Any]]
) -> Iterator[tuple[TagT, ResultT]]:
    """Run `detector.stream` on (tag, image) pairs, and yield (tag, result) pairs in order."""
    pending_tags: deque[TagT] = deque()

    def iter_images() -> Iterator[Any]:
        for tag, image in tagged_images:
            pending_tags.append(tag)
            yield image

    for result in detector.stream(iter_images()):
        yield pending_tags.popleft(), result

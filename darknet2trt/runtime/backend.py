"""The interfaces between a Detector and the backend that runs its network."""

from typing import Any, NamedTuple, Protocol

from darknet2trt.errors import InputError, format_option_name
from darknet2trt.model.image import Image
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Result
from darknet2trt.runtime.image_view import ImageView


class Thresholds(NamedTuple):
    """The minimum score of a detection, and the overlap above which NMS suppresses a box."""

    score: float
    nms: float
    is_agnostic: bool = False
    """Whether each box has only its best class, and NMS compares the boxes of all classes."""

    @classmethod
    def create(cls, threshold: float, nms: float, is_agnostic: bool = False) -> "Thresholds":
        """Return the thresholds, or raise InputError if either is outside [0, 1]."""
        for name, value in (("threshold", threshold), ("nms", nms)):
            if not 0 <= value <= 1:
                example = ", such as 0.25 for 25%" if value > 1 else ""
                raise InputError(
                    f"{format_option_name(name)} must be in [0, 1], got {value}",
                    f"pass a fraction from 0 to 1{example}",
                )
        return cls(threshold, nms, is_agnostic)


class InferRequest(Protocol):
    """One batch of frames. Not thread-safe.

    Call `add_frame` up to `batch_size` times, then `start_async`, then `wait_for_results`.
    """

    batch_size: int

    def add_frame(self, frame: ImageView, thresholds: Thresholds, *, copy_input: bool) -> None:
        """Append `frame`. With `copy_input`, its pixels are not read after this returns.

        Otherwise they may be read until `wait_for_results` returns.
        """

    def start_async(self) -> None:
        """Start inference on the added frames, without blocking."""

    def is_done(self) -> bool:
        """Return False while the started work is still running on the device."""

    def wait_for_results(self) -> list[Result]:
        """Return one result per frame. The request is empty afterwards, even on an error."""


class Profile(NamedTuple):
    """The time in milliseconds of each pipeline stage and each layer, measured in isolation."""

    stages: dict[str, float]
    layers: dict[str, float]


class Backend(Protocol):
    """Preprocesses images, runs the network and postprocesses its outputs on one device."""

    signature: Signature
    device_name: str
    runtime_name: str
    min_batch_size: int
    opt_batch_size: int
    max_in_flight: int
    """The maximum number of requests that a stream runs concurrently."""

    def create_request(self, batch_size: int) -> InferRequest:
        """Allocate a request for up to `batch_size` frames."""

    def create_view(self, image: Any) -> ImageView:
        """Validate the array `image`, and return its address and strides."""

    def allocate_pinned_frame(self, shape: tuple[int, ...]) -> Image:
        """Return an uninitialized array that the backend can read without a staging copy."""

    def measure_profile(self, image: Image, thresholds: Thresholds, seconds: float) -> Profile:
        """Time each stage and layer on `image`. Each stage is measured for `seconds`."""

    def close(self) -> None:
        """Release the network now, since a traceback may keep the backend object alive."""

"""The events that a source produces: decoded frames, followed by one end-of-stream event."""

from fractions import Fraction
from typing import NamedTuple

from darknet2trt.errors import InputError
from darknet2trt.media.device_image import DeviceImage
from darknet2trt.media.sources import Source
from darknet2trt.media.yuv_image import YuvImage
from darknet2trt.model.image import Image


class Timing(NamedTuple):
    """A video frame's presentation time relative to the first frame, and duration, in seconds."""

    start: Fraction
    duration: Fraction


class ReleasedImage(NamedTuple):
    """The size of an image whose pixels were freed after staging, since no writer needs them."""

    shape: tuple[int, ...]
    nbytes: int


class DecodedFrame(NamedTuple):
    """One decoded image, image page or video frame."""

    source: Source
    image: Image | YuvImage | DeviceImage | ReleasedImage
    frame_index: int | None = None
    """The zero-based index in a video or multi-page image. None for a single image."""
    timing: Timing | None = None
    frame_count: int | None = None
    """The number of frames to expect from the source, if the video declares its length."""
    is_live: bool = False
    """True if the frame was captured in real time, and False if it is from a recording."""
    staged_image: object = None
    """If not None, the object that the Detector reads instead of `image`."""


class EndOfStream(NamedTuple):
    """The last event of a source."""

    source: Source
    error: InputError | None = None
    """The error, if some or all of the source could not be read."""
    end_time: Fraction | None = None
    """The time in seconds at which a video's last frame ends, even if that frame was skipped."""


Event = DecodedFrame | EndOfStream

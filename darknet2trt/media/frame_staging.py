"""Prepares frames for a GPU on the threads that decode them, not on the one that submits them."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from darknet2trt.media.events import DecodedFrame, Event, ReleasedImage
from darknet2trt.model.image import Image


class ImageStager(Protocol):
    """The interface that decoders require of a Detector's backend. Thread-safe."""

    def allocate_image(self, height: int, width: int) -> Image:
        """Return an uninitialized RGB array to decode into."""

    def stage_image(self, image: Any) -> object:
        """Return the object to pass to the Detector instead of `image`, which must not change."""


@dataclass(frozen=True)
class FrameStaging:
    """How to stage frames, and what the writers need of their pixels afterwards."""

    stager: ImageStager
    keeps_pixels: bool = False
    allows_yuv: bool = True

    def stage_events(self, events: Generator[Event, None, None]) -> Generator[Event, None, None]:
        """Yield `events`, with `staged_image` set in each frame."""
        with closing(events):
            for event in events:
                yield self._stage_frame(event) if isinstance(event, DecodedFrame) else event

    def _stage_frame(self, frame: DecodedFrame) -> DecodedFrame:
        image = frame.image
        return frame._replace(
            image=image if self.keeps_pixels else ReleasedImage(image.shape, image.nbytes),
            staged_image=self.stager.stage_image(image),
        )

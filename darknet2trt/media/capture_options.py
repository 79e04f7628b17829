"""The settings for reading video files, cameras and streams."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral

from darknet2trt.errors import InputError, format_option, format_option_name


@dataclass(frozen=True)
class CaptureOptions:
    """Settings that apply to every video source."""

    frame_stride: int = 1
    """Only the frames whose index is a multiple of this are converted and yielded."""
    ffmpeg_options: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Options of FFmpeg's demuxer, protocol or device. The values may be secrets."""

    def __post_init__(self) -> None:
        if not isinstance(self.frame_stride, Integral) or self.frame_stride < 1:
            raise InputError(
                f"{format_option_name('frame_stride')} must be an integer of at least 1, "
                f"got {self.frame_stride!r}",
                f"pass {format_option('frame_stride', 5)} to process every fifth frame",
            )


DEFAULT_CAPTURE_OPTIONS = CaptureOptions()


def parse_ffmpeg_options(arguments: Iterable[str]) -> dict[str, str]:
    """Parse `KEY=VALUE` arguments. Errors do not quote an argument, since it may be a secret."""
    ffmpeg_options = {}
    for position, argument in enumerate(arguments, start=1):
        if not (match := re.fullmatch(r"([\w-]+)=([^\0\ud800-\udfff]*)", argument, re.ASCII)):
            raise InputError(
                f"{format_option_name('capture_option')} must have the form KEY=VALUE, "
                f"but occurrence {position} does not",
                f"pass an option such as {format_option('capture_option', 'video_size=1280x720')}",
            )
        ffmpeg_options[match[1]] = match[2]
    return ffmpeg_options

"""The sliding window geometry that convolution and pooling layers share."""

from dataclasses import dataclass

from darknet2trt.model.cfg import Section
from darknet2trt.model.layers.layer import Blur, ParseContext, Shape

Pair = tuple[int, int]
"""(vertical, horizontal)."""


@dataclass(frozen=True)
class Window:
    """A square sliding window. `before` and `after` are the padding on each side of an axis."""

    size: int
    stride: Pair = (1, 1)
    before: int = 0
    after: int = 0
    dilation: int = 1

    def compute_output_shape(
        self, context: ParseContext, output_channels: int, blur: Blur | None = None
    ) -> Shape:
        """Validate and return the output shape for the current input, after any `blur`."""
        input_channels, *input_sizes = context.get_image_shape()
        padded_sizes = [axis_size + self.before + self.after for axis_size in input_sizes]
        context.check_size((input_channels, *padded_sizes))
        shape = (
            output_channels,
            *_count_window_positions(
                padded_sizes, self.dilation * (self.size - 1) + 1, self.stride
            ),
        )
        context.check_size(shape)
        if blur:
            padded_sizes = [axis_size + 2 * blur.padding for axis_size in shape[1:]]
            return output_channels, *_count_window_positions(
                padded_sizes, len(blur.taps), blur.stride
            )
        return shape


def _count_window_positions(axis_sizes: list[int], window_size: int, stride: Pair) -> list[int]:
    return [
        (axis_size - window_size) // axis_stride + 1
        for axis_size, axis_stride in zip(axis_sizes, stride, strict=True)
    ]


def read_stride(section: Section) -> tuple[Pair, Blur | None]:
    """Return the window's stride and the blur. With antialiasing, the blur applies the stride."""
    default_stride = (
        1 if "stride_x" in section and "stride_y" in section else section.get_int("stride", 1)
    )
    stride = (
        section.get_int("stride_y", default_stride),
        section.get_int("stride_x", default_stride),
    )
    match section.get_int("antialiasing", 0, minimum=0):
        case 0:
            return stride, None
        case 2:
            return (1, 1), Blur((0.5, 0.5), 0, stride)
        case _:
            return (1, 1), Blur((0.25, 0.5, 0.25), 1, stride)


def read_padding(section: Section, kernel_size: int) -> int:
    """Return the padding per side for `kernel_size`. `pad` takes precedence over `padding`."""
    return kernel_size // 2 if section.get_bool("pad") else section.get_int("padding", 0, minimum=0)

"""Size limits for inputs. Each is well above the size of the largest published model."""

from darknet2trt.errors import InputError

MAX_CFG_MEGABYTES = 1
MAX_LIST_MEGABYTES = 10  # names and tree files
MAX_YAML_MEGABYTES = 1
MAX_RECORD_MEGABYTES = 50  # JSON files that darknet2trt writes
MAX_IMAGE_LIST_MEGABYTES = 200
MAX_COCO_MEGABYTES = 1000
MAX_WTS_MEGABYTES = 4000
MAX_ONNX_MEGABYTES = 2147  # the maximum size of a protobuf message
MAX_LAYER_COUNT = 10_000
MAX_TENSOR_ELEMENTS = 2**30
MAX_PARAMETER_COUNT = 2**31
MAX_IMAGE_PIXELS = 2**28  # allows 200-megapixel photos


def check_pixel_count(width: int, height: int, description: str) -> None:
    """Raise InputError if the image that `description` names exceeds `MAX_IMAGE_PIXELS`."""
    if width * height > MAX_IMAGE_PIXELS:
        cause = f"{description} is {width}x{height}, over the limit of {MAX_IMAGE_PIXELS:,} pixels"
        raise InputError(cause, "downscale it, or split it into tiles")

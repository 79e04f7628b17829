"""Describes a frame that NVDEC decoded, so that the preprocessing kernel can read it in place."""

import av
from av.video.reformatter import ColorRange

from darknet2trt.media.yuv_image import LUMA_WEIGHTS, YuvImage, YuvPlane


def wrap_nv12_frame(frame: av.VideoFrame) -> YuvImage | None:
    """Return a YuvImage that references the memory of `frame`.

    Returns None unless `frame` is 8-bit NV12 in GPU memory, with a supported color matrix.
    """
    if frame.format.name != "cuda" or not frame.sw_format or frame.sw_format.name != "nv12":
        return None
    if frame.colorspace not in LUMA_WEIGHTS:
        return None
    luma_plane, chroma_plane = frame.planes
    is_full_range = frame.color_range == ColorRange.JPEG
    y, u = (
        YuvPlane(plane.buffer_ptr, plane.height, plane.width, plane.line_size, pixel_stride)
        for plane, pixel_stride in ((luma_plane, 1), (chroma_plane, 2))
    )
    planes = y, u, u._replace(address=u.address + 1)
    device_index = luma_plane.__dlpack_device__()[1]
    return YuvImage(frame, planes, frame.colorspace, is_full_range, device_index)

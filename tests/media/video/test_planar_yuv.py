import av
import numpy as np

from darknet2trt.media.video.planar_yuv import (
    convert_to_writable_frame,
    get_plane_arrays,
    wrap_planar_frame,
)
from tests.video_fixtures import create_moving_shapes, write_video


def test_convert_to_writable_frame_preserves_reference_frames_of_decoder(tmp_path):
    path = write_video(tmp_path / "a.mp4", create_moving_shapes(8, (160, 120)))
    with av.open(path) as container, av.open(path) as unmodified_container:
        frames = container.decode(video=0), unmodified_container.decode(video=0)
        for frame, expected_frame in zip(*frames, strict=True):
            writable_frame = convert_to_writable_frame(wrap_planar_frame(frame))
            np.testing.assert_array_equal(writable_frame.to_ndarray(), expected_frame.to_ndarray())
            assert writable_frame.pict_type == av.video.frame.PictureType.NONE
            get_plane_arrays(writable_frame)[0][:] = 0

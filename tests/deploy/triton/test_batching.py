import numpy as np

import darknet2trt
from darknet2trt.deploy.triton.batching import detect_files
from darknet2trt.errors import CheckError, InputError
from darknet2trt.media.image.reader import encode_image
from tests.model_fixtures import create_random_model


def test_detect_files_isolates_errors_per_file(tmp_path):
    # A black image has an L2 norm of 0, so the network's output is NaN.
    detector = darknet2trt.Detector(create_random_model(tmp_path, "[l2norm] [avgpool]"))
    colors = [(200, 10, 10), (0, 0, 0), (10, 200, 10), (10, 10, 200)]
    red_png, black_png, green_png, blue_png = (
        encode_image(np.full((8, 8, 3), color, np.uint8), ".png") for color in colors
    )
    with np.errstate(invalid="ignore"):
        results = detect_files(
            detector, [b"text", red_png, black_png, green_png, blue_png[:50], b"", blue_png]
        )
    assert [
        type(result) if isinstance(result, Exception) else result.class_id[0] for result in results
    ] == [InputError, 0, CheckError, 1, InputError, InputError, 2]

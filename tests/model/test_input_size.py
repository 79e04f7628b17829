import re

import pytest

import darknet2trt
from darknet2trt import InputError
from tests.model_fixtures import CONFIGS, NARROW_WTS_PATH, create_random_model


@pytest.mark.parametrize(
    ("model_path", "size", "nearest_sizes"),
    [
        (CONFIGS / "yolov3-tiny.cfg", "420", ["416x416", "448x448"]),
        (CONFIGS / "yolov4.cfg", "640x360", ["640x352", "640x384"]),
        (CONFIGS / "yolov2.cfg", "400", ["384x384", "416x416"]),
        (CONFIGS / "yolov5s.cfg", "9x700", ["32x672", "32x704"]),
        (NARROW_WTS_PATH, "100", ["96x96", "128x128"]),
    ],
)
def test_inspect_suggests_stride_and_valid_sizes_for_invalid_size(
    model_path, size, nearest_sizes, cli
):
    exit_status, _, stderr = cli("inspect", model_path, "--size", size)
    assert (exit_status, bool(re.search(r"stride\D*32\b", stderr.partition("help:")[2]))) == (
        2,
        True,
    )
    assert stderr.rstrip().endswith(" or ".join(f"--size {size}" for size in nearest_sizes))
    assert [cli("inspect", model_path, "--size", size).status for size in nearest_sizes] == [0, 0]


def test_load_suggests_valid_sizes_for_invalid_cfg_size(tmp_path):
    layers = "[conv] [maxpool] stride=3 [upsample] stride=3 [route] layers=0,2 [conv]"
    with pytest.raises(InputError, match=r'stride\D*3\b.*size="6x6".*size="9x9"'):
        create_random_model(tmp_path, layers)


def test_load_suggests_no_size_for_size_independent_error(tmp_path):
    with pytest.raises(darknet2trt.InputError) as exc_info:
        create_random_model(tmp_path, "[conv] [maxpool] stride=2 [route] layers=0,1 [conv]")
    assert "size=" not in exc_info.value.fix

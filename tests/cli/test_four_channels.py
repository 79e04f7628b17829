"""A network with four input channels takes RGBA, as in Darknet."""

import json

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from tests.model_fixtures import DATA

CFG, IMAGE = (DATA / "reports/four-channels" / name for name in ("m.cfg", "in.png"))


def get_scores(cli, model_path, image_path, *cli_options):
    result = cli("run", model_path, image_path, "--threshold", "0.3", "--json", "-", *cli_options)
    return [detection["score"] for detection in json.loads(result.out)["detections"]]


def test_run_matches_darknet_on_rgba_image(cli, tmp_path):
    scores = get_scores(cli, CFG, IMAGE, "--save", tmp_path)
    assert (len(scores), scores[0]) == (25, pytest.approx(0.728694, abs=1e-5))
    assert PIL.Image.open(tmp_path / "in.png").mode == "RGB"
    assert cli("validate", CFG, IMAGE).status == 0


def test_image_without_alpha_is_opaque(cli, tmp_path):
    (rgb_image := PIL.Image.open(IMAGE).convert("RGB")).save(tmp_path / "rgb.png")
    rgb_image.convert("RGBA").save(tmp_path / "opaque.png")
    opaque_scores = get_scores(cli, CFG, tmp_path / "opaque.png")
    assert (
        get_scores(cli, CFG, tmp_path / "rgb.png") == opaque_scores != get_scores(cli, CFG, IMAGE)
    )
    array_detections = darknet2trt.Detector(CFG, threshold=0.3)(np.asarray(rgb_image))
    assert array_detections.confidence.tolist() == pytest.approx(opaque_scores, abs=1e-5)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_read_image_rotates_alpha_with_image(suffix, tmp_path):
    image, exif = PIL.Image.open(IMAGE), PIL.Image.Exif()
    exif[PIL.Image.ExifTags.Base.Orientation] = 6
    rotated_image = image.transpose(PIL.Image.Transpose.ROTATE_90)
    rotated_image.save(path := tmp_path / f"rotated{suffix}", exif=exif, lossless=True, exact=True)
    np.testing.assert_array_equal(darknet2trt.read_image(path, alpha=True), np.asarray(image))


@pytest.mark.gpu
def test_engine_matches_darknet_on_rgba_image(cli, tmp_path):
    engine_path = darknet2trt.load(CFG).build(tmp_path / "m.engine", precision="fp32").path
    assert get_scores(cli, engine_path, IMAGE)[0] == pytest.approx(0.728694, abs=0.005)

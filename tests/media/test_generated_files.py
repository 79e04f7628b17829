"""The outputs of an earlier command are not read as inputs."""

import shutil

from darknet2trt.media.sources import find_images, find_sources
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE
from tests.video_fixtures import create_moving_shapes, write_video


def test_find_sources_omits_earlier_outputs(cli, tmp_path):
    (tmp_path / "day").mkdir()
    image_path = shutil.copy(SHAPES_IMAGE, tmp_path / "day/a.jpg")
    video_path = write_video(tmp_path / "day/b.mp4", create_moving_shapes(2))
    output_directory = tmp_path / "results/out"
    assert cli("run", SHAPES_CFG, tmp_path, "--save", output_directory).status == 0
    eval_outputs = "--save", tmp_path / "errors", "--plot", tmp_path / "results/plot.png"
    (tmp_path / "day/a.txt").write_text("0 0.1 0.1 0.1 0.1")
    assert cli("eval", SHAPES_CFG, "--annotations", tmp_path / "day", *eval_outputs).status == 0

    assert [source.path for source in find_sources([str(tmp_path)])] == [image_path, video_path]
    assert find_images([f"{tmp_path}/"]) == [image_path]
    for directory, expected_count in (output_directory, 2), (tmp_path / "errors", 1):
        assert len(find_sources([str(directory)])) == expected_count
    (tmp_path / "results/plot.png").unlink()
    assert len(find_sources([str(tmp_path / "results")])) == 2

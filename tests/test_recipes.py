"""Run each recipe in docs/recipes.md as printed, and check its results."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import darknet2trt
from tests.model_fixtures import ROOT, SHAPES_CFG, SHAPES_IMAGE
from tests.test_docs import CODE_BLOCK, read_page
from tests.video_fixtures import write_video


@pytest.fixture
def run_recipe(tmp_path, monkeypatch):
    """A function that executes the named recipe in `tmp_path`, and returns its globals."""
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    recipes = {marker: code for marker, _, code in CODE_BLOCK.findall(read_page("recipes.md"))}

    def execute_code(name):
        exec(recipes[f"recipe: {name}"], namespace := {})
        return namespace

    return execute_code


def assert_matches_demo_labels(class_ids, corners):
    labels = np.loadtxt(SHAPES_IMAGE.with_suffix(".txt"))
    centers, sizes = labels[:, 1:3], labels[:, 3:]
    expected_corners = np.hstack([centers - sizes / 2, centers + sizes / 2]) * (640, 480, 640, 480)
    distances = np.abs(expected_corners[:, None] - corners).max(2)
    assert len(corners) == len(labels)
    assert distances.min(1).max() < 12
    assert class_ids[distances.argmin(1)].tolist() == labels[:, 0].tolist()


def test_counting_recipe_counts_each_crossing_once(run_recipe, tmp_path):
    pytest.importorskip("trackers")
    # Three centers start between y=240 and y=360, and the image moves up by 120 pixels.
    image = np.pad(darknet2trt.read_image(SHAPES_IMAGE), ((0, 120), (0, 0), (0, 0)), "edge")
    frames = [image[top : top + 480] for top in range(0, 121, 4)]
    write_video(tmp_path / "video.mp4", frames, bit_rate=2_000_000)
    line = run_recipe("counting")["line"]
    assert (line.in_count, line.out_count) == (3, 0)


def test_server_recipe_returns_run_json_and_rejects_other_files(run_recipe, cli):
    requests, uvicorn = pytest.importorskip("requests"), pytest.importorskip("uvicorn")
    expected_record = json.loads(cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", "-").out)
    del expected_record["source"]
    server = uvicorn.Server(uvicorn.Config(run_recipe("server")["app"], log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as executor:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/detect"
        server_thread = threading.Thread(target=server.run, args=([listener],))
        server_thread.start()
        try:
            error_response, *responses = executor.map(
                lambda content: requests.post(url, files={"file": content}, timeout=30),
                [b"plain text", *[SHAPES_IMAGE.read_bytes()] * 6],
            )
        finally:
            server.should_exit = True
            server_thread.join()
    assert error_response.status_code == 400
    assert [response.json() for response in responses] == [expected_record] * 6


@pytest.mark.parametrize("recipe_name", ["detection_model", "opencv_onnx"])
def test_opencv_recipe_returns_final_boxes(run_recipe, cli, recipe_name):
    pytest.importorskip("cv2", minversion="5")
    assert cli("export", SHAPES_CFG, "--fit", "stretch", "-o", "shapes.onnx").status == 0
    namespace = run_recipe(recipe_name)
    boxes = namespace["boxes"]
    assert boxes.dtype == np.int32
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    assert_matches_demo_labels(namespace["class_ids"], corners)
    empty_arrays = namespace["detect_objects"](np.zeros((90, 160, 3), np.uint8), threshold=0.99)
    assert [array.shape for array in empty_arrays] == [(0,), (0,), (0, 4)]


def test_tensorrt_demos_recipe_returns_boxes_that_opencv_draws(run_recipe):
    cv2 = pytest.importorskip("cv2")
    frame = cv2.imread(str(SHAPES_IMAGE))
    boxes, _, class_ids = run_recipe("tensorrt_demos")["TrtYOLO"](SHAPES_CFG).detect(frame)
    assert_matches_demo_labels(class_ids, boxes)
    for left, top, right, bottom in boxes:
        cv2.rectangle(frame, (left, top), (right, bottom), (1, 2, 3))
        assert frame[top, left].tolist() == frame[bottom, right].tolist() == [1, 2, 3]

import pytest

import darknet2trt
from darknet2trt.model.fork_detection import get_candidate_forks
from tests.model_fixtures import save_weights, write_cfg

DETECTOR = "[conv] filters=6 [yolo] classes=1 anchors=1,1"
CLASSIFIER = "[conv] [softmax]"
YOLOV1 = "[connected] output=6 [detection] side=1 coords=4"
OLD_VERSION, PJREDDIE_VERSION, ALEXEYAB_VERSION = (0, 1, 0), (0, 2, 0), (0, 2, 5)


def load_model(directory, layers, header_version, **load_options):
    cfg_path = write_cfg(directory, layers)
    save_weights(cfg_path, darknet2trt.load(cfg_path, random_weights=True), header_version)
    return darknet2trt.load(cfg_path, **load_options)


@pytest.mark.parametrize(
    ("layers", "header_version", "expected_fork", "expected_reason", "expected_resize_mode"),
    [
        (DETECTOR, PJREDDIE_VERSION, "pjreddie", "header is 0.2.0", "letterbox"),
        (DETECTOR, ALEXEYAB_VERSION, "alexeyab", "header is 0.2.5", "stretch"),
        (DETECTOR, OLD_VERSION, "alexeyab", "assumed", "stretch"),
        (CLASSIFIER, PJREDDIE_VERSION, "pjreddie", "header is 0.2.0", "letterbox"),
        (CLASSIFIER, ALEXEYAB_VERSION, "alexeyab", "header is 0.2.5", "crop"),
        (YOLOV1, PJREDDIE_VERSION, "pjreddie", "header is 0.2.0", "stretch"),
        (f"letter_box=1 {DETECTOR}", OLD_VERSION, "alexeyab", "letter_box=1", "letterbox"),
        (f"{DETECTOR} scale_x_y=1.1", PJREDDIE_VERSION, "alexeyab", "scale_x_y=1.1", "letterbox"),
        (f"[l2norm] {DETECTOR}", OLD_VERSION, "pjreddie", "[l2norm]", "letterbox"),
    ],
)
def test_load_detects_fork_and_resize_mode_from_files(
    layers, header_version, expected_fork, expected_reason, expected_resize_mode, tmp_path
):
    model = load_model(tmp_path, layers, header_version)
    assert (model.fork, model.signature.fit) == (expected_fork, expected_resize_mode)
    assert expected_reason in model.fork_reason


def test_load_options_override_detected_fork_and_resize_mode(tmp_path):
    assert (
        load_model(tmp_path, DETECTOR, PJREDDIE_VERSION, fork="hank-ai").signature.fit == "stretch"
    )
    assert (
        load_model(tmp_path, DETECTOR, ALEXEYAB_VERSION, fork="pjreddie").signature.fit
        == "letterbox"
    )
    assert load_model(tmp_path, DETECTOR, PJREDDIE_VERSION, fit="crop").signature.fit == "crop"
    with pytest.raises(darknet2trt.InputError, match=r"(?s)(?=.*mine)(?=.*pjreddie)"):
        load_model(tmp_path, DETECTOR, OLD_VERSION, fork="mine")


PYTORCH_FORKS = ("ultralytics", "scaled-yolov4")
PADDED_DETECTOR = "[convolutional] filters=6 pad=1 activation=linear [yolo] classes=1 anchors=1,1"
SILU_DETECTOR = f"[convolutional] pad=1 activation=silu {PADDED_DETECTOR}"
HALF_ROUTE_DETECTOR = (
    f"[convolutional] filters=2 pad=1 activation=leaky [route_lhalf] layers=-1 {PADDED_DETECTOR}"
)


@pytest.mark.parametrize(
    ("layers", "header_version", "load_options", "expected_forks"),
    [
        (DETECTOR, ALEXEYAB_VERSION, {}, PYTORCH_FORKS),
        (f"{DETECTOR} scale_x_y=1.05 nms_kind=greedynms", ALEXEYAB_VERSION, {}, PYTORCH_FORKS),
        (DETECTOR, OLD_VERSION, {}, ("pjreddie", *PYTORCH_FORKS)),
        (DETECTOR, ALEXEYAB_VERSION, {"fork": "alexeyab"}, ()),
        (DETECTOR, PJREDDIE_VERSION, {}, ()),
        (f"{DETECTOR} new_coords=1", ALEXEYAB_VERSION, {}, ()),
        (CLASSIFIER, ALEXEYAB_VERSION, {}, ()),
        (f"[reorg] {PADDED_DETECTOR}", ALEXEYAB_VERSION, {}, ()),
    ],
)
def test_get_candidate_forks_lists_alternatives_only_if_ambiguous(
    layers, header_version, load_options, expected_forks, tmp_path
):
    model = load_model(tmp_path, layers, header_version, **load_options)
    assert get_candidate_forks(model.fork, model.fork_reason) == expected_forks


@pytest.mark.parametrize(
    "layers", [f"[reorg] {PADDED_DETECTOR}", f"[implicit_add] filters=2 {DETECTOR}"]
)
def test_detect_fork_recognizes_yolor_layers(layers, tmp_path):
    model = load_model(tmp_path, layers, ALEXEYAB_VERSION)
    assert (model.fork, model.signature.fit) == ("scaled-yolov4", "letterbox")


@pytest.mark.parametrize(
    ("layers", "alternative", "alternative_fork"),
    [
        (SILU_DETECTOR, "activation=swish", None),
        (HALF_ROUTE_DETECTOR, "ultralytics", "ultralytics"),
    ],
)
def test_detect_fork_rejects_feature_shared_by_several_forks(
    layers, alternative, alternative_fork, tmp_path
):
    with pytest.raises(darknet2trt.InputError, match=f'fork="scaled-yolov4".*{alternative}'):
        load_model(tmp_path, layers, ALEXEYAB_VERSION)
    edited_layers = layers.replace("silu", "swish")
    model = load_model(tmp_path, edited_layers, ALEXEYAB_VERSION, fork=alternative_fork)
    assert not model.heads[0].new_coords
    assert load_model(tmp_path, layers, ALEXEYAB_VERSION, fork="scaled-yolov4").heads[0].new_coords

"""A cfg is rejected if the specified fork lacks one of its sections, keys or activations."""

import re

import pytest

import darknet2trt
from darknet2trt.model.loader import LoadRequest, load_network
from darknet2trt.options import Fork
from tests.model_fixtures import CASES, DATA, NORMAL_CASES, write_cfg

PJREDDIE, ALEXEYAB = "pjreddie pjreddie-cpu", "alexeyab hank-ai"
DARKNET, PYTORCH = f"{PJREDDIE} {ALEXEYAB}", "ultralytics scaled-yolov4"
YOLO = "[conv] filters=6 [yolo] classes=1 anchors=1,1"
REGION = "[conv] filters=6 [region] classes=1 anchors=1,1"


@pytest.mark.parametrize(
    ("layers", "accepting_forks"),
    [
        ("[conv] activation=mish", f"{ALEXEYAB} {PYTORCH}"),
        ("[conv] activation=relu6", f"{ALEXEYAB} {PYTORCH}"),
        ("[conv] activation=silu", PYTORCH),
        ("[conv] size=3 pad=1 dilation=2", ALEXEYAB),
        ("[conv] size=3 dilation=1", f"{DARKNET} {PYTORCH}"),
        ("[conv] stride_x=2", f"{ALEXEYAB} {PYTORCH}"),
        ("[conv] stride=1 stride_x=2", ALEXEYAB),
        ("[conv] filters=3 [conv] filters=3 share_index=0", ALEXEYAB),
        ("[conv] size=3 padding=1", DARKNET),
        ("[conv] binary=1", f"pjreddie {ALEXEYAB}"),
        ("[conv] misspelled=1", f"{PJREDDIE} alexeyab"),
        ("[maxpool] size=2 padding=0", DARKNET),
        ("[maxpool] maxpool_depth=1", ALEXEYAB),
        ("[conv] filters=2 [route] layers=0 groups=2", ALEXEYAB),
        ("[conv] [conv] [shortcut] from=0,1", f"{ALEXEYAB} {PYTORCH}"),
        ("[conv] [shortcut] from=0 alpha=2", f"{PJREDDIE} alexeyab"),
        ("[conv] filters=4 [reorg] stride=2 flatten=1", PJREDDIE),
        (f"{YOLO} scale_x_y=1.1", f"{ALEXEYAB} {PYTORCH}"),
        (f"{YOLO} scale_x_y=1.0", f"{DARKNET} {PYTORCH}"),
        (f"{YOLO} nms_kind=diounms", f"{ALEXEYAB} {PYTORCH}"),
        (f"{YOLO} new_coords=1", f"{ALEXEYAB} scaled-yolov4"),
        (f"{REGION} background=1", PJREDDIE),
        (f"{REGION} classfix=-1", ALEXEYAB),
        ("[l2norm]", PJREDDIE),
        ("[batchnorm]", f"{PJREDDIE} alexeyab"),
        ("[reorg3d]", ALEXEYAB),
        ("[conv] [sam] from=0", f"{ALEXEYAB} scaled-yolov4"),
        ("[conv] [conv] [route2] layers=0,1", "scaled-yolov4"),
        ("[implicit_add]", "scaled-yolov4"),
    ],
)
def test_load_rejects_feature_that_specified_fork_lacks(layers, accepting_forks, tmp_path):
    cfg_path, expected_forks = write_cfg(tmp_path, layers), set(accepting_forks.split())
    for fork in map(str, Fork):
        if fork in expected_forks:
            assert darknet2trt.load(cfg_path, random_weights=True, fork=fork).fork == fork
            continue
        with pytest.raises(darknet2trt.InputError, match=rf"model\.cfg:\d+: .*{fork}") as exc_info:
            darknet2trt.load(cfg_path, random_weights=True, fork=fork)
        suggested_forks = set(re.findall(r'fork="(.*?)"', exc_info.value.fix))
        assert suggested_forks == expected_forks - {"pjreddie-cpu"}


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_load_accepts_cfg_for_fork_that_computed_golden_output(case_name):
    fork = Fork(CASES[case_name]["fork"])
    request = LoadRequest(DATA / "cases" / case_name / "model.cfg", fork=fork)
    assert load_network(request, structure_only=True).fork is fork

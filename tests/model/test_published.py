"""Load published cfgs, and compare the bundled configs with their upstream versions."""

import json

import pytest

import darknet2trt
from darknet2trt.model.layer_parser import RECURRENT_SECTIONS
from darknet2trt.model.loader import LoadRequest, load_network
from tests.model_fixtures import CONFIGS, get_third_party_path

LOADABLE_CFG_COUNT = 158


def read_published_index():
    entries = json.loads(get_third_party_path("cfg", "index.json").read_text())
    recurrent_entries = [
        entry for entry in entries if set(entry["sections"]) & set(RECURRENT_SECTIONS)
    ]
    loadable_entries = [
        entry for entry in entries if "shapes" in entry and entry not in recurrent_entries
    ]
    assert len(loadable_entries) == LOADABLE_CFG_COUNT
    return loadable_entries, recurrent_entries


def load_network_structure(cfg_path):
    return load_network(LoadRequest(cfg_path), structure_only=True)


def test_published_cfg_shapes_and_weights_sizes_match_darknet():
    for entry in read_published_index()[0]:
        network = load_network_structure(get_third_party_path("cfg", entry["cfg"]))
        assert [list(layer.shape) for layer in network.layers] == entry["shapes"], entry["cfg"]
        assert 20 + 4 * network.parameters == entry["weights_bytes"], entry["cfg"]


def test_published_recurrent_cfg_is_rejected_with_section_and_line():
    for entry in read_published_index()[1]:
        with pytest.raises(darknet2trt.InputError, match=r"cfg:\d+: \[\w+\] .*recurrent"):
            load_network_structure(get_third_party_path("cfg", entry["cfg"]))


@pytest.mark.slow
@pytest.mark.parametrize("cfg_index", range(LOADABLE_CFG_COUNT))
def test_published_cfg_builds(cfg_index, tmp_path):
    model = darknet2trt.load(
        get_third_party_path("cfg", read_published_index()[0][cfg_index]["cfg"]),
        random_weights=True,
    )
    engine_path = model.build(tmp_path / "model.engine", check=False).path
    assert engine_path.stat().st_size > model.parameters
    engine_path.unlink()  # all the engines together would fill the disk


@pytest.mark.parametrize(
    "name",
    [
        *(f"pjreddie/{name}" for name in ("yolov2", "yolov2-tiny", "yolov3", "yolov3-tiny")),
        *(f"alexeyab/{name}" for name in ("yolov4", "yolov4-tiny")),
    ],
)
def test_bundled_config_equals_published_cfg(name):
    published_path = get_third_party_path("cfg", f"{name}.cfg")
    bundled_network = load_network_structure(CONFIGS / published_path.name)
    assert bundled_network.layers == load_network_structure(published_path).layers
    assert (
        bundled_network.signature.input_shape
        == load_network_structure(published_path).signature.input_shape
    )
    assert (
        list(bundled_network.signature.names)
        == get_third_party_path("cfg/data/coco.names").read_text().splitlines()
    )


@pytest.mark.parametrize("cfg_name", ["yolor_csp", "yolor_csp_x", "yolor_p6", "yolor_w6"])
def test_published_yolor_cfg_loads_as_scaled_yolov4(cfg_name):
    network = load_network_structure(
        get_third_party_path("cfg", "community", "yolor", f"{cfg_name}.cfg")
    )
    strides = [network.signature.width // head.shape[2] for head in network.heads]
    assert (network.fork, network.notes) == ("scaled-yolov4", ())
    assert strides == ([8, 16, 32] if "csp" in cfg_name else [8, 16, 32, 64])

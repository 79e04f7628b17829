"""For any file contents, a parser returns a result or raises a darknet2trt.Error."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import darknet2trt
from darknet2trt.engine.manifest import read_manifest
from darknet2trt.model.layers.layer import LAYERS_BY_SECTION
from darknet2trt.model.loader import LoadRequest, load_network
from tests.model_fixtures import DATA, NARROW_WTS_PATH, format_cfg

TREE_CASE = DATA / "cases" / "region_tree"
EDGE_CASE_VALUES = [
    *"0123,x\0٣",
    "-1",
    "-2",
    "7",
    "0.5",
    "1e9",
    "-1e9",
    "1e999",
    "nan",
    "0,1",
    "-1,-2",
]
EDGE_CASE_VALUES += ["relu", "softmax", "per_channel"]


@st.composite
def mutate_bytes(draw, original_bytes):
    mutated_bytes = bytearray(original_bytes)
    fragments = st.binary(max_size=6) | st.sampled_from(
        [*EDGE_CASE_VALUES, "\n", '"', "[", "null"]
    ).map(str.encode)
    for _ in range(draw(st.integers(1, 4))):
        start_offset = draw(
            st.integers(0, min(len(mutated_bytes), 64)) | st.integers(0, len(mutated_bytes))
        )
        mutated_bytes[
            start_offset : start_offset + draw(st.sampled_from([0, 1, 2, 4, 9, len(mutated_bytes)]))
        ] = draw(fragments)
    return bytes(mutated_bytes)


@st.composite
def generate_section(draw):
    layer_type = draw(st.sampled_from(list(LAYERS_BY_SECTION.values())))
    key_value_strategy = st.tuples(
        st.sampled_from(layer_type.keys.split() or ["clip"]), st.sampled_from(EDGE_CASE_VALUES)
    )
    return " ".join(
        [
            f"[{layer_type.sections[0]}]",
            *map("=".join, draw(st.lists(key_value_strategy, max_size=4))),
        ]
    )


@pytest.fixture(scope="module")
def fuzz_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@settings(max_examples=400)
@given(st.lists(generate_section(), min_size=1, max_size=4))
def test_load_network_handles_arbitrary_sections_and_values(fuzz_directory, sections):
    (cfg_path := fuzz_directory / "any.cfg").write_text(
        format_cfg(" ".join(["[conv] filters=4", *sections])), "utf-8"
    )
    with suppress(darknet2trt.Error):
        assert (
            len(load_network(LoadRequest(cfg_path), structure_only=True).layers)
            == len(sections) + 1
        )


@pytest.mark.parametrize("mutated_file_name", ["model.cfg", "model.weights", "model.tree"])
@settings(max_examples=200)
@given(st.data())
def test_load_handles_corrupt_darknet_files(fuzz_directory, mutated_file_name, data):
    for file_name in ("model.cfg", "model.weights", "model.tree"):
        original_bytes = (TREE_CASE / file_name).read_bytes()
        (fuzz_directory / file_name).write_bytes(
            data.draw(mutate_bytes(original_bytes))
            if file_name == mutated_file_name
            else original_bytes
        )
    with suppress(darknet2trt.Error):
        assert darknet2trt.load(fuzz_directory / "model.cfg").parameters > 0


@settings(max_examples=60)
@given(st.data())
def test_load_handles_corrupt_wts(fuzz_directory, data):
    (wts_path := fuzz_directory / "any.wts").write_bytes(
        data.draw(mutate_bytes(NARROW_WTS_PATH.read_bytes()))
    )
    with suppress(darknet2trt.Error):
        assert len(darknet2trt.load(wts_path).heads) == 3


@pytest.fixture(scope="module")
def manifest_bytes(fuzz_directory):
    darknet2trt.load(TREE_CASE / "model.cfg").build(fuzz_directory / "model.engine", check=False)
    return (fuzz_directory / "model.engine.json").read_bytes()


@settings(max_examples=300)
@given(st.data())
def test_read_manifest_handles_corrupt_json(fuzz_directory, manifest_bytes, data):
    (fuzz_directory / "model.engine.json").write_bytes(data.draw(mutate_bytes(manifest_bytes)))
    with suppress(darknet2trt.Error):
        assert read_manifest(fuzz_directory / "model.engine").signature.classes > 0

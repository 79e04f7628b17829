"""Compare tiny networks with golden outputs from the original Darknet."""

import re

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import build_cpu_graph
from darknet2trt.reference.postprocess import apply_nms, filter_candidates
from tests.model_fixtures import CASES, DATA, DETECTOR_CASES, NORMAL_CASES, load_case
from tests.runners import (
    ALL_BACKENDS,
    CPU_BACKENDS,
    ENGINE_BACKENDS,
    assert_close,
    assert_layer_close,
    compute_outputs,
    convert_to_corners,
)


def assert_layers_match(backend, model, expected, layer_keys, **backend_options):
    layer_indices = [int(key.removeprefix("layer_")) for key in layer_keys]
    actual = compute_outputs(backend, model, expected["input"], layer_indices, **backend_options)
    for index, key in zip(layer_indices, layer_keys, strict=True):
        assert_layer_close(backend, model.layers[index], actual[str(index)], expected[key])


def assert_all_layers_match(backend, model, expected, **backend_options):
    assert_layers_match(
        backend, model, expected, [key for key in expected if "layer" in key], **backend_options
    )


def test_case_index_lists_every_golden_case():
    assert set(CASES) == {path.parent.name for path in DATA.glob("cases/*/expected.npz")}
    assert len(NORMAL_CASES) >= 74


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("name", NORMAL_CASES)
def test_layer_outputs_match_darknet(name, backend):
    assert_all_layers_match(backend, *load_case(name))


@pytest.mark.parametrize("name", NORMAL_CASES)
def test_unoptimized_graph_matches_darknet(name):
    assert_all_layers_match("onnx", *load_case(name), optimize=False)


@pytest.mark.parametrize("name", NORMAL_CASES)
def test_cpu_graph_matches_reference(name):
    model, expected = load_case(name)
    actual = create_infer_function(build_cpu_graph(model))(expected["input"])
    for output_name, expected_output in model.predict(expected["input"]).items():
        assert_close("onnx", actual[output_name], expected_output, output_name)


@pytest.mark.parametrize("backend", ENGINE_BACKENDS)
@pytest.mark.parametrize("name", NORMAL_CASES)
def test_engine_matches_darknet(name, backend):
    assert_layers_match(backend, *load_case(name), CASES[name]["outputs"])


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", NORMAL_CASES)
def test_dynamic_batch_matches_single_image_outputs(name, backend):
    model, expected = load_case(name)
    x = expected["input"]
    images = np.concatenate([x, x[..., ::-1], x[:, :, ::-1]])
    batch_outputs = compute_outputs(backend, model, images, batch="1:2:4")
    for index, image in enumerate(images):
        for output_name, single_output in model.predict(image[None]).items():
            assert_close(backend, batch_outputs[output_name][index], single_output[0], output_name)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("name", DETECTOR_CASES)
def test_detections_match_darknet(name, backend):
    model, expected = load_case(name)
    outputs = {
        key: batch_output[0]
        for key, batch_output in compute_outputs(backend, model, expected["input"]).items()
    }
    box_indices, class_ids = filter_candidates(outputs, CASES[name]["thresh"])
    assert len(box_indices) == np.count_nonzero(expected["candidates"][:, 5:])
    assert model.signature.nms_kind == CASES[name]["nms_kind"]

    boxes = outputs["boxes"][box_indices]
    keep_mask = apply_nms(boxes, class_ids, CASES[name]["nms"], model.signature.nms_beta)
    actual_rows = np.column_stack([boxes, outputs["scores"][box_indices, class_ids], class_ids])[
        keep_mask
    ]
    expected_rows = np.column_stack(
        [convert_to_corners(expected["detections"][:, :4]), expected["detections"][:, 4:]]
    )
    assert len(actual_rows) == len(expected_rows)
    distances = np.abs(actual_rows[:, None] - expected_rows) / np.maximum(1, np.abs(expected_rows))
    assert distances.max(2).min(0).max() < 1e-4


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_pjreddie_cpu_fork_selects_cpu_batchnorm_formula(backend):
    assert_all_layers_match(backend, *load_case("bn_small_variance_pj", fork="pjreddie-cpu"))
    model, expected = load_case("bn_small_variance_pj")
    training_output = load_case("bn_small_variance")[1]["layer_000"]
    assert_close(
        backend, compute_outputs(backend, model, expected["input"], [0])["0"], training_output
    )


def test_silu_activation_computes_silu_and_warns():
    model, expected = load_case("act_unknown_name")
    assert re.search(r"model.cfg:14: .*silu.*relu", model.notes[0])
    positive_mask = expected["layer_000"] > 0
    z = expected["layer_000"][positive_mask]
    actual = model.layer_outputs(expected["input"])[0][positive_mask]
    assert_close("reference", actual, z / (1 + np.exp(-z)))


def test_load_rejects_unknown_key_unless_fork_is_specified():
    with pytest.raises(darknet2trt.InputError, match=r"model.cfg:17: .*`mystery`"):
        load_case("cfg_syntax")
    model, expected = load_case("cfg_syntax", fork="alexeyab")
    assert_all_layers_match("reference", model, expected)
    warnings = [note.partition("model.cfg:")[2] for note in model.notes]
    # `filters` gets two warnings: one for the duplicate key, and one for reading 4.9 as 4.
    assert sum(bool(re.match(r"12: .*`filters`", warning)) for warning in warnings) == 2
    assert any(re.match(r"12: .*`filters`.*\b4\b(?!\.9)", warning) for warning in warnings)
    assert any(re.match(r"15: .*`stride`", warning) for warning in warnings)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_shortcut_of_different_sizes_follows_specified_fork(backend):
    with pytest.raises(darknet2trt.InputError, match=r"(?s)model.cfg:25: .*alexeyab.*hank-ai"):
        load_case("shortcut_spatial_flat")
    assert_all_layers_match(backend, *load_case("shortcut_spatial_flat", fork="hank-ai"))

    model, expected = load_case("shortcut_spatial_flat", fork="alexeyab")
    outputs = compute_outputs(backend, model, expected["input"], [0, 1, 2])
    x, source_output = (outputs[str(index)] for index in model.layers[2].sources)
    common_channel_count = min(x.shape[1], source_output.shape[1])
    expected_sum = x[:, :common_channel_count] + source_output[:, :common_channel_count, ::2, ::2]
    assert_close(
        backend,
        outputs["2"][:, :common_channel_count],
        np.maximum(expected_sum, 0.1 * expected_sum),
    )

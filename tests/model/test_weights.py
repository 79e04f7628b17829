import shutil
import struct

import numpy as np
import pytest

import darknet2trt
from darknet2trt import InputError
from tests.model_fixtures import (
    CONFIGS,
    DATA,
    SHAPES_CFG,
    create_model,
    create_random_input,
    write_cfg,
)

WEIGHTS_BYTES = SHAPES_CFG.with_suffix(".weights").read_bytes()
BACKBONE_BYTE_COUNT = 20 + 4 * sum(
    layer.parameters for layer in darknet2trt.load(SHAPES_CFG).layers[:5]
)


@pytest.mark.parametrize(
    ("file_bytes", "error_pattern"),
    [
        (b"", r"model\.weights .*empty"),
        (WEIGHTS_BYTES[:10], "truncated.* 10 bytes"),
        (WEIGHTS_BYTES[:100_001], f" 100001 bytes.* {len(WEIGHTS_BYTES)}: .*truncated"),
        (WEIGHTS_BYTES[:BACKBONE_BYTE_COUNT], "layer 4,.*backbone"),
        (b"\n<!DOCTYPE html><html>Quota exceeded</html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(99), "PyTorch checkpoint"),
        (SHAPES_CFG.read_bytes(), r"model\.weights \w+ a cfg"),
        (b"Not Found, and never will be", r"model\.weights .*weights header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_diagnoses_invalid_weights_file(file_bytes, error_pattern, tmp_path):
    (weights_path := tmp_path / "model.weights").write_bytes(file_bytes)
    with pytest.raises(InputError, match=error_pattern):
        darknet2trt.load(SHAPES_CFG, weights_path)


def test_load_rejects_missing_weights(tmp_path):
    with pytest.raises(InputError, match=r"(?s)shapes\.weights.*random_weights=True"):
        darknet2trt.load(shutil.copy(SHAPES_CFG, tmp_path))


@pytest.mark.parametrize(
    ("array_index", "value", "error_pattern"),
    [
        (0, np.nan, "NaN.* bias"),
        (4, np.inf, "infinity.* kernel"),
        (2, -np.inf, "infinity.* mean"),
        (3, -1e-5, "variance.* -1e-05"),
    ],
)
def test_load_rejects_invalid_weight_values_and_names_layer(
    array_index, value, error_pattern, tmp_path
):
    arrays = [[1]] * 5
    arrays[array_index] = [value]
    with pytest.raises(InputError, match=rf"layer 1 \[convolutional\].*line 6 .*{error_pattern}"):
        create_model(tmp_path, "[maxpool] [conv] batch_normalize=1", *arrays, channels=1)


@pytest.mark.parametrize(
    ("arrays", "expected_output"), [([[5], [2], [1], [1]], 3), ([[2], [1], [1]], -2)]
)
def test_load_infers_batchnorm_bias_from_file_size(arrays, expected_output, tmp_path):
    model = create_model(tmp_path, "[batchnorm]", *arrays, channels=1)
    assert model.layer_outputs(create_random_input(model) * 0)[0] == pytest.approx(
        expected_output, abs=1e-4
    )


def test_random_weights_keep_residual_blocks_with_dropout_in_range(tmp_path):
    block = "[convolutional]\nfilters=3\nactivation=linear\n[dropout]\n[shortcut]\nfrom=-3\n"
    model = darknet2trt.load(write_cfg(tmp_path, "[dropout]\n" + 40 * block), random_weights=True)
    assert np.abs(model.layer_outputs(create_random_input(model))[-1]).max() < 100


@pytest.mark.parametrize("config_name", ["yolov2", "yolov3", "yolov4", "yolov5s"])
def test_random_weights_are_deterministic_and_keep_outputs_in_range(config_name):
    model, reloaded_model = (
        darknet2trt.load(CONFIGS / f"{config_name}.cfg", random_weights=True, size=64)
        for _ in range(2)
    )
    outputs = model.layer_outputs(create_random_input(model))
    assert all(0.01 < np.abs(output).max() < 100 for output in outputs)
    assert np.array_equal(
        outputs[-1], reloaded_model.layer_outputs(create_random_input(reloaded_model))[-1]
    )


def test_load_attributes_connected_layer_mismatch_to_size_option():
    with pytest.raises(InputError, match=r"(?s)32x32.*\[connected\].*size=\.\.\."):
        darknet2trt.load(DATA / "cases/connected_bn/model.cfg", size=32)


HEADERS = {
    "0.0.0 in five ints": struct.pack("<5i", 0, 0, 0, 6400, 0),
    "0.0.0 in four ints": struct.pack("<4i", 0, 0, 0, 6400),
    "0.1.0 with a long count": struct.pack("<3iq", 0, 1, 0, 6400),
    "0.1.0": struct.pack("<4i", 0, 1, 0, 6400),
    "0.2.0 from a 32-bit build": struct.pack("<4i", 0, 2, 0, 6400),
    "0.2.5 with a short count": struct.pack("<4i", 0, 2, 5, 0),
    "0.2.5": struct.pack("<3iq", 0, 2, 5, 0),
    "floats": struct.pack("<3fi", 0.01, 0.9, 0.0005, 6400),
}


def load_with_header(directory, header, body=WEIGHTS_BYTES[20:], cfg_path=SHAPES_CFG):
    (weights_path := directory / "other.weights").write_bytes(header + body)
    return darknet2trt.load(cfg_path, weights_path)


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_load_infers_header_size_from_data(header, tmp_path):
    model, baseline_model = load_with_header(tmp_path, header), darknet2trt.load(SHAPES_CFG)
    assert np.array_equal(
        model.predict(create_random_input(model))["scores"],
        baseline_model.predict(create_random_input(baseline_model))["scores"],
    )


@pytest.mark.parametrize(
    "header_name",
    [header_name for header_name in HEADERS if header_name != "0.1.0 with a long count"],
)
def test_load_rejects_weights_four_bytes_too_short(header_name, tmp_path):
    with pytest.raises(InputError, match=r"bytes.* \d+: (?!.*header).*truncated"):
        load_with_header(tmp_path, HEADERS[header_name], WEIGHTS_BYTES[20:-4])


@pytest.mark.parametrize(
    "header_name", ["0.0.0 in five ints", "0.0.0 in four ints", "0.1.0", "0.2.5"]
)
def test_load_rejects_weights_four_bytes_too_long(header_name, tmp_path):
    with pytest.raises(InputError, match=r"bytes.* \d+: (?!.*(header|truncated)).*another cfg"):
        load_with_header(tmp_path, HEADERS[header_name], WEIGHTS_BYTES[20:] + bytes(4))


def test_load_infers_long_header_with_zero_biases(tmp_path):
    cfg_path = write_cfg(tmp_path, "[conv] filters=2", channels=1)
    body = np.float32([0, 0, 3, 4]).tobytes()
    model = load_with_header(tmp_path, HEADERS["0.0.0 in five ints"], body, cfg_path)
    assert model.layers[0].weights["kernel"].ravel().tolist() == [3, 4]


@pytest.mark.parametrize(
    ("header", "header_size"),
    [(HEADERS["0.2.5 with a short count"], 16), (struct.pack("<4q", 0, 2, 5, 9), 32)],
)
def test_load_reports_ambiguous_header_size(header, header_size, tmp_path):
    cfg_path = write_cfg(tmp_path, "[conv] filters=2", channels=1)
    with pytest.raises(InputError, match=rf"header \(version .*\).* {header_size} bytes"):
        load_with_header(tmp_path, header, np.float32([0, 0, 3, 4]).tobytes(), cfg_path)


def test_load_rejects_slightly_negative_variance_for_pjreddie_cpu(tmp_path):
    model = create_model(tmp_path, "[batchnorm]", [0, 1, 0, -9e-6], channels=1)
    assert model.layer_outputs(create_random_input(model) * 0 + 1)[0] == pytest.approx(
        1000, rel=1e-4
    )
    with pytest.raises(InputError, match=r"variance.* -9e-06"):
        darknet2trt.load(tmp_path / "model.cfg", fork="pjreddie-cpu")


@pytest.mark.parametrize(
    ("header_name", "first_bias"), [("0.1.0", 0), ("floats", 0), ("0.2.0 from a 32-bit build", 1)]
)
def test_load_rejects_weights_that_fit_both_header_sizes(header_name, first_bias, tmp_path):
    body = np.float32(first_bias).tobytes() + WEIGHTS_BYTES[24:] + bytes(4)
    with pytest.raises(InputError, match=r"ambiguous.* 20 bytes.* 16 "):
        load_with_header(tmp_path, HEADERS[header_name], body)

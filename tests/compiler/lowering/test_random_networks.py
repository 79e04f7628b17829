"""Random small networks: the reference and the optimized graph must agree on every layer."""

import random

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.model.layers.activations import CONVOLUTION_ACTIVATIONS
from darknet2trt.options import Rewrite
from tests.model_fixtures import create_random_input, create_random_model
from tests.runners import assert_close

# For each section, the values that its keys may take. A rejected section is sampled again.
LAYER_LISTS = ["-1", "-2", "-3", "0", "-1,-2", "-2,-4,0"]
WINDOW_KEYS = {"size": [1, 2, 3, 5], "stride": [1, 2], "stride_x": [1, 3], "padding": [0, 1, 2]}
TRAINABLE_KEYS = {
    "filters": [1, 4, 6, 8],
    "batch_normalize": [1],
    "activation": CONVOLUTION_ACTIVATIONS,
}
CONVOLUTION_KEYS = (
    WINDOW_KEYS
    | TRAINABLE_KEYS
    | {"pad": [1], "groups": [2, 4], "dilation": [2], "antialiasing": [0, 1, 2]}
)
SECTIONS = [
    *[("conv", CONVOLUTION_KEYS | {"flipped": [1], "binary": [0, 1]}),
      ("conv", TRAINABLE_KEYS)] * 2,
    ("deconv", TRAINABLE_KEYS | {"size": [2, 3], "stride": [2], "padding": [1]}),
    ("local", {"filters": [2], "size": [2, 3], "stride": [2], "pad": [1]}),
    ("connected", {"output": [4], "batch_normalize": [1], "activation": ["leaky"]}),
    ("maxpool", WINDOW_KEYS | {"antialiasing": [0, 1, 2]}),
    ("maxpool", {"maxpool_depth": [1], "out_channels": [2, 3, 4]}),
    ("local_avgpool", WINDOW_KEYS),
    *[("route", {"layers": LAYER_LISTS, "groups": [1, 2], "group_id": [0, 1]})] * 3,
    *[("shortcut", {"from": LAYER_LISTS, "alpha": [0.5], "beta": [-2],
                    "activation": ["mish"]})] * 2,
    ("shortcut", {"from": LAYER_LISTS, "weights_type": ["per_feature", "per_channel"],
                  "weights_normalization": ["relu", "softmax"]}),
    ("sam", {"from": LAYER_LISTS}),
    ("scale_channels", {"from": LAYER_LISTS, "scale_wh": [1]}),
    ("upsample", {"stride": [-2, 3], "scale": [0.5]}),
    ("reorg", {"stride": [2], "reverse": [1], "flatten": [1], "extra": [0, 2]}),
    ("reorg3d", {"stride": [2, 3]}),
    ("crop", {"crop_width": [3, 4], "crop_height": [2, 5], "noadjust": [1]}),
    ("lrn", {"size": [1, 2, 3, 6], "alpha": [1e-3], "kappa": [2]}),
    ("softmax", {"groups": [2], "temperature": [2]}),
    ("implicit", {"filters": [4], "atoms": [2]}),
    *((name, {}) for name in ("avgpool", "batchnorm", "focus", "dropout", "logistic")),
]  # fmt: skip
HEAD_CONV = "[conv] activation=tanh filters="
HEADS = [
    "",
    "[conv] filters=14 [yolo] classes=2 num=2 anchors=2,3,5,4 new_coords=1 scale_x_y=2",
    f"{HEAD_CONV}11 [Gaussian_yolo] classes=2 anchors=2,3 yolo_point=right_bottom",
    f"{HEAD_CONV}16 [region] classes=3 num=2 anchors=1,2,2,1 softmax=1 background=1",
    f"{HEAD_CONV}8 [region] classes=3 anchors=1,2 classfix=-1",
    f"{HEAD_CONV}6 [yolo] classes=1 anchors=2,3 {HEAD_CONV}6 [yolo] classes=1",
]


def generate_model(seed, directory):
    """Return a model of eight random layers and an optional head, determined by `seed`."""
    generator, layers = random.Random(seed), "[conv] filters=4 size=3 pad=1"
    input_size = {"width": generator.choice([8, 12, 13]), "height": generator.choice([6, 12, 16])}
    model = create_random_model(directory, layers, **input_size)
    while len(model.layers) < 8:
        section_name, values_by_key = generator.choice(SECTIONS)
        section_lines = [
            f"{key}={generator.choice(values)}"
            for key, values in values_by_key.items()
            if generator.random() < 0.6
        ]
        extended_layers = " ".join([layers, f"[{section_name}]", *section_lines])
        try:
            model, layers = (
                create_random_model(directory, extended_layers, **input_size),
                extended_layers,
            )
        except darknet2trt.InputError:
            continue
    has_feature_map_output = len(model.layers[-1].shape) == 3
    return create_random_model(
        directory, f"{layers} {generator.choice(HEADS) * has_feature_map_output}", **input_size
    )


@pytest.mark.parametrize("seed", range(200))
def test_random_network_graph_matches_reference(seed, tmp_path):
    model = generate_model(seed, tmp_path)
    images = create_random_input(model, batch=2, seed=seed)
    graph = build_graph(model, BuildConfig(rewrites=tuple(Rewrite) * (seed % 2)))
    layer_outputs = create_infer_function(graph.mark_layer_outputs(graph.layer_outputs))(images)
    for layer, expected in zip(model.layers, model.layer_outputs(images), strict=True):
        assert_close("onnx", layer_outputs[str(layer.index)], expected, repr(layer))
    outputs = create_infer_function(graph)(images)
    for output_name, expected in model.predict(images).items():
        assert np.isfinite(expected).all()
        assert_close("onnx", outputs[output_name], expected, output_name)


@pytest.mark.parametrize("seed", range(30))
def test_random_network_builds_engine(seed, tmp_path):
    model = generate_model(seed, tmp_path)
    build_result = model.build(
        tmp_path / "model.engine", batch="1:2:3" if seed % 2 else 1, check=False
    )
    assert build_result.path.stat().st_size > 0

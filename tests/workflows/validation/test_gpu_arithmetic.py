"""An engine's limits allow for the formulas that TensorRT evaluates in FP16."""

import numpy as np
import pytest

from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.options import Precision
from darknet2trt.reference.activations import ACTIVATIONS
from darknet2trt.reference.forward import get_image_outputs, predict
from darknet2trt.workflows.validation.baseline import iter_baselines
from darknet2trt.workflows.validation.precision_model import create_precision_model
from darknet2trt.workflows.validation.validator import compare_outputs
from tests.model_fixtures import create_model

FP16_ACTIVATIONS = {
    "logistic": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
}


@pytest.mark.parametrize(
    ("activation", "head", "last_bias"),
    [("logistic", "[yolo] classes=1 anchors=1,1 new_coords=1", 2), ("mish", "", -7)],
)
def test_limits_allow_fp16_activation_but_not_wrong_weights(
    activation, head, last_bias, tmp_path, monkeypatch
):
    layers = f"[conv] filters=6 activation={activation} {head}"
    model, wrong_model = (
        create_model(tmp_path, layers, [-7] * 5 + [bias], np.ones(18), width=32, height=32)
        for bias in (last_bias, last_bias - 4)
    )
    precision_model = create_precision_model(model, BuildConfig(Precision.FP16), is_engine=True)
    baseline = next(iter_baselines(model, precision_model))
    monkeypatch.setitem(
        ACTIVATIONS, activation, lambda x: np.float32(FP16_ACTIVATIONS[activation](np.float16(x)))
    )
    outputs = [get_image_outputs(predict(each, baseline.tensor)) for each in (model, wrong_model)]
    monkeypatch.undo()
    assert [compare_outputs(baseline, each).passed for each in outputs] == [True, False]

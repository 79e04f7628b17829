"""Select the simulations and the tolerance for a build configuration and a runtime."""

from dataclasses import replace
from typing import NamedTuple

from darknet2trt.compiler.pipeline import BuildConfig, build_onnx_graph
from darknet2trt.model.layers import Yolo
from darknet2trt.model.network import Network
from darknet2trt.options import Precision, ReorgMethod
from darknet2trt.workflows.validation.rounding_simulation import (
    FP16,
    FP32,
    TF32,
    FloatSimulation,
    Int8Simulation,
    Simulation,
)
from darknet2trt.workflows.validation.tolerances import (
    FP16_SIGMOID_ERROR,
    FP16_TOLERANCE,
    FP32_SIGMOID_ERROR,
    FP32_TOLERANCE,
    Tolerance,
)


class PrecisionModel(NamedTuple):
    """The sources of a correct runner's error. A limit is the sum of their contributions."""

    tolerance: Tolerance
    simulations: tuple[Simulation, ...]
    """The first one simulates the nominal precision."""
    sigmoid_error: float
    """The absolute error of a score that is not counted."""


def create_precision_model(
    network: Network, config: BuildConfig, *, is_engine: bool
) -> PrecisionModel:
    """Model the error of `network` built with `config`, in TensorRT or else ONNX Runtime."""
    float_format = (TF32 if is_engine else FP32) if config.precision is Precision.FP32 else FP16
    simulations: list[Simulation] = [
        FloatSimulation(network, float_format, is_folded=config.optimize)
    ]
    if config.precision is Precision.INT8:  # the layers that are not quantized run in FP16
        graph = build_onnx_graph(network, replace(config, reorg=ReorgMethod.SHUFFLE))
        simulations.insert(0, Int8Simulation(graph))
    # Heads run in FP32, but with `new_coords` the preceding convolution applies the sigmoid.
    has_fp16_sigmoid = float_format is FP16 and any(
        isinstance(head, Yolo) and not head.applies_sigmoid for head in network.heads
    )
    return PrecisionModel(
        FP32_TOLERANCE if float_format is FP32 else FP16_TOLERANCE,
        tuple(simulations),
        FP16_SIGMOID_ERROR if is_engine and has_fp16_sigmoid else FP32_SIGMOID_ERROR,
    )

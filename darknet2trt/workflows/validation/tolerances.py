"""The constants that convert a simulated rounding error to a limit. See docs/validation.md."""

from typing import NamedTuple

FLOAT_MARGIN = 3.0
"""The allowed multiple of the simulated FP32, TF32 or FP16 rounding error."""
INT8_MARGIN = 2.0
"""The allowed multiple of the simulated quantization error."""
LARGEST_ERROR_FACTOR = 2.0
"""Multiplies both margins for the error of a single element, which varies more than a mean."""
MAX_SIMULATION_RUNS = 8
"""The maximum number of simulated runs per input. Each further run can only raise a limit."""
SMALL_OUTPUT_SIZE, MAX_SMALL_OUTPUT_RUNS = 100, 32
"""The error of an output with fewer elements varies more between runs, so it gets more runs."""
FP32_SIGMOID_ERROR = 5e-7
"""The absolute error of a runtime's FP32 sigmoid."""
FP16_SIGMOID_ERROR = 2.5e-4
"""TensorRT computes an FP16 sigmoid as `0.5 + 0.5 * tanh(x / 2)`, with a tanh error of 2**-11."""


class Tolerance(NamedTuple):
    """The constant terms of the limits. They cover approximations of functions such as `exp`."""

    boxes: float
    """For the errors of `boxes`."""
    values: float
    """For the errors of any other output."""
    layer: float
    """For the relative L2 errors of one layer, against the reference layer on the same inputs."""


FP32_TOLERANCE = Tolerance(boxes=1e-5, values=1e-4, layer=1e-4)
"""For FP32 in ONNX Runtime. An FP32 engine may compute in TF32, which is as precise as FP16."""
FP16_TOLERANCE = Tolerance(boxes=1e-3, values=2e-3, layer=5e-3)

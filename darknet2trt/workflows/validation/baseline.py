"""What the reference outputs for one input, and the limits on a runner's error for that input."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from darknet2trt.errors import CheckError
from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array
from darknet2trt.model.network import Network
from darknet2trt.model.results import create_non_finite_error
from darknet2trt.options import DEFAULT_THRESHOLD
from darknet2trt.reference.forward import Outputs, get_image_outputs, predict
from darknet2trt.reference.preprocess import accepts_images, preprocess_image
from darknet2trt.reference.synthetic_inputs import (
    convert_to_tensor,
    create_noise_image,
    create_synthetic_image,
)
from darknet2trt.workflows.validation.error_metrics import (
    Errors,
    TensorError,
    are_finite,
    compute_max_errors,
    compute_output_errors,
)
from darknet2trt.workflows.validation.layerwise import iter_layer_errors
from darknet2trt.workflows.validation.precision_model import PrecisionModel
from darknet2trt.workflows.validation.rounding_simulation import Simulation
from darknet2trt.workflows.validation.tolerances import (
    LARGEST_ERROR_FACTOR,
    MAX_SIMULATION_RUNS,
    MAX_SMALL_OUTPUT_RUNS,
    SMALL_OUTPUT_SIZE,
)

_SYNTHETIC_IMAGE_SIZES = (480, 640), (500, 375), (360, 640)
_NOISE_CELL_SIZES = 3, 1
_MAX_NOISE_CANDIDATES = 100
"""Noise can produce thousands of detections, which would make NMS and matching slow."""


class Baseline:
    """One input, with its expected outputs and simulated errors. It is independent of the runner.

    Attributes:
        image: The image, or None if the network's input is not an image.
        tensor: The network input, as a batch of one.
        expected: The reference's outputs, without the batch axis.
        threshold: The score threshold for the comparison of detections.
        run_count: The number of runs of each simulation so far.
    """

    def __init__(
        self, network: Network, precision_model: PrecisionModel, image: Image | None, tensor: Array
    ) -> None:
        self.network, self.precision_model = network, precision_model
        self.image, self.tensor = image, tensor
        self.expected = get_image_outputs(predict(network, tensor))
        if not are_finite(self.expected):
            raise create_non_finite_error()
        self.threshold = DEFAULT_THRESHOLD
        self._errors_by_simulation: dict[Simulation, Errors] = dict.fromkeys(
            precision_model.simulations, dict.fromkeys(self.expected, TensorError())
        )
        self.run_count = 0
        self.add_simulated_run()

    def limit_candidates(self, max_count: int) -> None:
        """Raise `threshold` until at most `max_count` expected scores exceed it."""
        scores = self.expected.get("objectness", self.expected.get("scores", np.empty(0)))
        if len(high_scores := np.sort(scores[scores > self.threshold])) > max_count:
            self.threshold = float(high_scores[-max_count - 1])

    def compute_errors(self, outputs: Outputs) -> Errors:
        """Return the error of each of `outputs` against `expected`."""
        sigmoid_error = self.precision_model.sigmoid_error
        return compute_output_errors(self.network, self.expected, outputs, sigmoid_error)

    def add_simulated_run(self) -> None:
        """Run each simulation once more. This can only raise `limits`."""
        for simulation, max_errors in self._errors_by_simulation.items():
            outputs = get_image_outputs(simulation.compute_outputs(self.tensor, self.run_count))
            if are_finite(outputs):  # a run that overflows must not make the limits infinite
                errors = self.compute_errors(outputs)
                self._errors_by_simulation[simulation] = compute_max_errors([max_errors, errors])
        self.run_count += 1

    @property
    def is_simulation_complete(self) -> bool:
        """Whether `run_count` has reached its maximum, so that `limits` is final."""
        is_small = min(output.size for output in self.expected.values()) < SMALL_OUTPUT_SIZE
        return self.run_count >= (MAX_SMALL_OUTPUT_RUNS if is_small else MAX_SIMULATION_RUNS)

    @property
    def rounding(self) -> Errors:
        """The maximum simulated errors of the nominal precision."""
        return self._errors_by_simulation[self.precision_model.simulations[0]]

    @property
    def limits(self) -> Errors:
        """The largest errors that pass."""
        tolerance, limits = self.precision_model.tolerance, {}
        for name in self.expected:
            relative = largest = tolerance.boxes if name == "boxes" else tolerance.values
            for simulation, errors in self._errors_by_simulation.items():
                relative += simulation.margin * errors[name].relative
                largest += LARGEST_ERROR_FACTOR * simulation.margin * errors[name].largest
            limits[name] = TensorError(relative, largest)
        return limits

    @cached_property
    def layer_limits(self) -> Array:
        """The largest results of `iter_layer_errors` that pass, with one row per layer."""
        limits = np.full(
            (len(self.network.layers), 2), self.precision_model.tolerance.layer, np.float32
        )
        for simulation in self.precision_model.simulations:
            layer_outputs = simulation.compute_layer_outputs(self.tensor)
            errors = np.stack(list(iter_layer_errors(self.network, self.tensor, layer_outputs)))
            limits += simulation.margin * np.where(np.isfinite(errors), errors, 0)
        return limits


def iter_baselines(
    network: Network, precision_model: PrecisionModel, images: Iterable[Image] | None = None
) -> Iterator[Baseline]:
    """Yield a Baseline for each of `images`, or for each synthetic input if `images` is None."""
    signature = network.signature

    def create_baseline(image: Image) -> Baseline:
        if images is not None or accepts_images(signature):
            return Baseline(
                network, precision_model, image, preprocess_image(image, signature)[None]
            )
        return Baseline(network, precision_model, None, convert_to_tensor(image))

    if images is not None:
        yield from map(create_baseline, images)
        return
    if accepts_images(signature):
        shapes = [(*size, 4 if signature.takes_alpha else 3) for size in _SYNTHETIC_IMAGE_SIZES]
    else:
        shapes = [
            (signature.height, signature.width, signature.channels) for _ in _SYNTHETIC_IMAGE_SIZES
        ]
    yield create_baseline(create_synthetic_image(*shapes[0], seed=1))
    # Noise activates layers that barely respond to the smooth areas of a scene. It is unlike any
    # training image, so it is skipped if the reference's output is not finite.
    for shape, cell_size in zip(shapes[1:], _NOISE_CELL_SIZES, strict=True):
        with suppress(CheckError):
            baseline = create_baseline(create_noise_image(*shape, cell_size))
            baseline.limit_candidates(_MAX_NOISE_CANDIDATES)
            yield baseline

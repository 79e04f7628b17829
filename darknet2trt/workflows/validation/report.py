"""The result of a validation."""

from dataclasses import dataclass, field

from darknet2trt.errors import InputError
from darknet2trt.model.layers import Layer
from darknet2trt.workflows.validation.detection_matching import Agreement
from darknet2trt.workflows.validation.error_metrics import TensorError


@dataclass
class ValidationReport:
    """The result of comparing an engine or an ONNX graph with the reference.

    `errors`, `limits`, `limit_ratios` and `rounding` describe each output, by name, on the input
    for which its entry in `limit_ratios` is highest.

    Attributes:
        inputs: The number of inputs compared.
        errors: The measured errors.
        limits: The largest errors that pass.
        limit_ratios: The ratio of error to limit. An output fails if it is above 1.
        rounding: The simulated rounding errors.
        precision: The precision simulated in `rounding`.
        detections: The counts of matched and unmatched detections.
        kernels_agree: Whether GPU preprocessing and NMS gave the same result as the reference's
            postprocessing of the engine's outputs.
        divergence: The first layer that exceeded its limit, and its largest relative error.
        wrong_decoding: The name of an output that is decoded incorrectly from correct layers.
        skipped: The error of each image that could not be read.
    """

    inputs: int = 0
    errors: dict[str, TensorError] = field(default_factory=dict)
    limits: dict[str, TensorError] = field(default_factory=dict)
    limit_ratios: dict[str, float] = field(default_factory=dict)
    rounding: dict[str, TensorError] = field(default_factory=dict)
    precision: str = ""
    detections: Agreement = field(default_factory=Agreement)
    kernels_agree: bool = True
    divergence: tuple[Layer, float] | None = None
    wrong_decoding: str | None = None
    skipped: list[InputError] = field(default_factory=list)

    @property
    def too_large(self) -> set[str]:
        """The names of the outputs that exceeded their limit on any input."""
        return {name for name, ratio in self.limit_ratios.items() if ratio > 1}

    @property
    def is_fault_localized(self) -> bool:
        return bool(self.divergence or self.wrong_decoding)

    @property
    def outputs_match(self) -> bool:
        return not (self.too_large or self.detections.differ or self.is_fault_localized)

    @property
    def passed(self) -> bool:
        return self.outputs_match and self.kernels_agree

    @property
    def diagnosis(self) -> str:
        """A description of the failure. Meaningful only if `passed` is false."""
        if self.divergence:
            layer, error = self.divergence
            return f"{layer} is the first to diverge, with a relative error of up to {error:.2g}"
        if self.wrong_decoding:
            return f"every layer matches, but output `{self.wrong_decoding}` is decoded incorrectly"
        if self.too_large:
            name = max(self.limit_ratios, key=self.limit_ratios.__getitem__)
            return (
                f"the error of output `{name}` is {self.limit_ratios[name]:.3g} times its limit, "
                "and the per-layer check found no cause"
            )
        if self.detections.differ:
            return (
                f"{self.detections.missing} detections are missing, "
                f"and {self.detections.extra} are extra"
            )
        return "the network outputs match, but preprocessing or NMS on the GPU does not"

    @property
    def rounding_summary(self) -> str:
        """A description of the errors in `rounding`."""
        error_texts = (f"{name} {error.relative:.2g}" for name, error in self.rounding.items())
        return f"simulated {self.precision} relative error: {', '.join(error_texts)}"

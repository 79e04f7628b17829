"""Measure the agreement between a quantized graph and the FP32 graph."""

from collections.abc import Iterator, Sequence

import numpy as np

from darknet2trt.compiler.graph import Graph
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.quantization.calibration_table import Metric
from darknet2trt.errors import InputError
from darknet2trt.model.layers import Array, Softmax
from darknet2trt.model.network import Network
from darknet2trt.model.results import Detections, rank_classes
from darknet2trt.options import DEFAULT_NMS, DEFAULT_THRESHOLD
from darknet2trt.reference.forward import get_image_outputs
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.workflows.calibration.data_loader import Sample
from darknet2trt.workflows.evaluation.metrics.agreement import compute_ap50

_RANKING_THRESHOLD = 0.05
"""AP ranks detections, so a score just below DEFAULT_THRESHOLD must not count as a miss."""
_MAX_COMPARED_VALUE_COUNT = 100_000


class QuantizationEvaluator:
    """Runs the FP32 `graph` on `samples` once, and stores only the results that `metric` needs."""

    def __init__(self, network: Network, graph: Graph, samples: Sequence[Sample]) -> None:
        self._signature, self._samples = network.signature, samples
        self.metric = Metric.RELATIVE_ACCURACY
        if isinstance(network.output_layer, Softmax):
            self.metric = Metric.TOP_1
            self._expected_classes = self._predict_top_classes(graph)
        elif network.signature.is_detector and not network.sources.random_weights:
            self.metric = Metric.AP50
            self._expected_detections = self._predict_detections(graph, DEFAULT_THRESHOLD)
            if not any(map(len, self._expected_detections)):
                raise InputError(
                    "the calibration images must produce at least one detection with a score above "
                    f"{DEFAULT_THRESHOLD}, got 0 detections",
                    "calibrate on images that contain the model's classes; "
                    "otherwise INT8 would clip their activations",
                )
        else:
            self._expected_values = self._sample_output_values(graph)

    def measure_agreement(self, graph: Graph) -> float:
        """Return `metric` for `graph` against the FP32 results. 1 is perfect agreement."""
        if self.metric is Metric.AP50:
            return compute_ap50(
                self._expected_detections, self._predict_detections(graph, _RANKING_THRESHOLD)
            )
        if self.metric is Metric.TOP_1:
            return float(
                np.mean(np.equal(self._expected_classes, self._predict_top_classes(graph)))
            )
        error_norm = np.linalg.norm(self._sample_output_values(graph) - self._expected_values)
        return 1 - float(error_norm) / (float(np.linalg.norm(self._expected_values)) or 1)

    def _iter_outputs(self, graph: Graph) -> Iterator[dict[str, Array]]:
        infer = create_infer_function(graph)
        for sample in self._samples:
            yield get_image_outputs(infer(sample.tensor))

    def _predict_detections(self, graph: Graph, threshold: float) -> list[Detections]:
        results = (
            postprocess_outputs(outputs, self._signature, sample.transform, threshold, DEFAULT_NMS)
            for outputs, sample in zip(self._iter_outputs(graph), self._samples, strict=True)
        )
        return [result for result in results if isinstance(result, Detections)]

    def _predict_top_classes(self, graph: Graph) -> list[int]:
        rankings = (
            rank_classes(outputs["output"], self._signature)
            for outputs in self._iter_outputs(graph)
        )
        return [ranking.class_id[0] for ranking in rankings]

    def _sample_output_values(self, graph: Graph) -> Array:
        """Return each sample's `scores` or `output`, subsampled at fixed indices if large."""
        output_name = "scores" if self._signature.is_detector else "output"
        element_count = int(np.prod(graph.outputs[output_name].shape))
        indices = np.random.default_rng(0).choice(
            element_count, min(element_count, _MAX_COMPARED_VALUE_COUNT), replace=False
        )
        return np.stack(
            [outputs[output_name].take(indices) for outputs in self._iter_outputs(graph)]
        )

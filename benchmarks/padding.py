"""Measure the mAP lost to nvinfer's black padding, and how much the DeepStream export recovers.

    python -m benchmarks.padding MODEL.cfg MODEL.weights LIST.txt

LIST.txt names images that have Darknet labels. The model runs in ONNX Runtime, on images that are
letterboxed with Darknet's resizing. Each image is also darkened until most of its pixels are
exactly black, which is the worst case for the export's padding detection.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

import darknet2trt
from darknet2trt.compiler.onnx_file import serialize_onnx
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.deploy.deepstream.model_file import create_model_file
from darknet2trt.deploy.deepstream.padding import IMAGE_REGION
from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.model.image import Image
from darknet2trt.model.results import Detections
from darknet2trt.options import DEFAULT_NMS, Batch
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.workflows.evaluation.boxes import convert_to_boxes
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
from darknet2trt.workflows.evaluation.metrics.average_precision import compute_curves

THRESHOLD = 0.005
BLACK_FRACTION = 0.7


def darken_image(image: Image) -> Image:
    """Subtract a constant from `image`, so that `BLACK_FRACTION` of its pixels are black."""
    black_level = np.quantile(np.atleast_3d(image).max(2), BLACK_FRACTION)
    return (image - black_level).clip(0).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.padding", description=__doc__)
    for name in "cfg", "weights", "list":
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    model = darknet2trt.load(arguments.cfg, arguments.weights, fit="letterbox")
    signature = model.signature
    dataset = read_dataset(arguments.list, None, signature)
    plain_session = onnxruntime.InferenceSession(serialize_onnx(model, BuildConfig(), Batch()))
    artifact = ModelArtifact.from_model(model, BuildConfig(), Batch())
    export_session = onnxruntime.InferenceSession(create_model_file(artifact).contents)
    variants = {
        "Darknet's padding": (plain_session, signature.pad_value),
        "black": (plain_session, 0),
        "the export": (export_session, 0),
    }

    detections: dict[tuple[str, str], list[Detections]] = defaultdict(list)
    misdetection_counts: dict[str, int] = defaultdict(int)
    for image_path in dataset.images:
        image = darknet2trt.read_image(image_path)
        transform = signature.get_resize_transform(*image.shape[1::-1])
        for lighting, frame in {"as they are": image, "darkened": darken_image(image)}.items():
            for variant, (session, pad_value) in variants.items():
                tensor = preprocess_image(frame, replace(signature, pad_value=pad_value))
                output_names = [output.name for output in session.get_outputs()]
                batch_outputs = session.run(output_names, {"images": tensor[None]})
                outputs = {
                    name: batch_output[0]
                    for name, batch_output in zip(output_names, batch_outputs, strict=True)
                }
                resized_size = np.array([transform.x.resized, transform.y.resized])
                visible_fraction = outputs.pop(IMAGE_REGION, resized_size) / resized_size
                misdetection_counts[lighting] += bool((visible_fraction != 1).any())
                result = postprocess_outputs(outputs, signature, transform, THRESHOLD, DEFAULT_NMS)
                normalized_boxes = result.xyxy / (image.shape[1::-1] * 2)  # like the labels
                border = np.tile(1 - visible_fraction, 2) / 2
                normalized_boxes = normalized_boxes.clip(border, 1 - border)  # as in the parser
                detections[lighting, variant].append(replace(result, xyxy=normalized_boxes))

    for (lighting, variant), results in detections.items():
        precision = (
            100
            * compute_curves(dataset.objects, convert_to_boxes(results), areas=["all"]).precision
        )
        print(
            f"{lighting}, {variant}: AP50 {precision[:, 0].mean():.1f}, AP {precision.mean():.1f}"
        )
    for lighting, error_count in misdetection_counts.items():
        print(f"{lighting}: {error_count} of {len(dataset.images)} lost black lines to the padding")


if __name__ == "__main__":
    main()

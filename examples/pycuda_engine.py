"""Runs a detector's engine with TensorRT, PyCUDA and OpenCV alone, without darknet2trt.

python examples/pycuda_engine.py ENGINE IMAGE
"""

import importlib
import json
import sys
from pathlib import Path

import cv2
import numpy as np

THRESHOLD, NMS_THRESHOLD = 0.25, 0.45


def preprocess_image(image: np.ndarray, signature: dict) -> tuple[np.ndarray, np.ndarray]:
    """Convert a BGR image to the engine's input. Also return the fraction of each axis it fills."""
    if signature["channels"] != 3 or signature["fit"] == "crop" or not signature["boxes"]:
        sys.exit(
            "this example supports only detectors with channels=3 and fit stretch or letterbox"
        )
    source_size = np.array(image.shape[1::-1])
    resized_size = network_size = np.array([signature["width"], signature["height"]])
    if signature["fit"] == "letterbox":
        resized_size = np.minimum(
            source_size * network_size[::-1] // source_size[::-1], network_size
        ).clip(1)
    # Darknet aligns the corner pixels, which cv2.resize does not.
    step_x, step_y = (source_size - 1) / np.maximum(resized_size - 1, 1)
    resized_image = cv2.warpAffine(
        image[..., ::-1] / np.float32(255),
        np.array([[step_x, 0, 0], [0, step_y, 0]]),
        resized_size.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    input_tensor = np.full((3, *network_size[::-1]), signature["pad_value"], np.float32)
    left, top = (network_size - resized_size) // 2
    input_tensor[:, top : top + resized_size[1], left : left + resized_size[0]] = (
        resized_image.transpose(2, 0, 1)
    )
    return input_tensor, resized_size / network_size


def run_inference(plan: bytes, manifest: dict, input_tensor: np.ndarray) -> dict[str, np.ndarray]:
    """Return the engine's outputs for one image. PyCUDA's context must be current."""
    import pycuda.driver as cuda

    trt = importlib.import_module("tensorrt_rtx" if manifest["tensorrt"] == "rtx" else "tensorrt")
    logger = trt.Logger(trt.Logger.WARNING)
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        sys.exit(
            "deserialize_cuda_engine failed; "
            f"this engine needs {trt.__name__} {manifest['tensorrt_version']}"
        )
    context = engine.create_execution_context()
    context.set_input_shape("images", (manifest["batch"]["min"], *input_tensor.shape))

    host_buffers, device_buffers = {}, {}
    for tensor_name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        host_buffers[tensor_name] = cuda.pagelocked_empty(
            tuple(context.get_tensor_shape(tensor_name)), np.float32
        )
        device_buffers[tensor_name] = cuda.mem_alloc(host_buffers[tensor_name].nbytes)
        context.set_tensor_address(tensor_name, int(device_buffers[tensor_name]))

    stream = cuda.Stream()
    host_buffers["images"][:] = input_tensor
    cuda.memcpy_htod_async(device_buffers["images"], host_buffers["images"], stream)
    if not context.execute_async_v3(stream.handle):
        sys.exit("execute_async_v3 failed; TensorRT logged the reason")
    for tensor_name in ("boxes", "scores"):
        cuda.memcpy_dtoh_async(host_buffers[tensor_name], device_buffers[tensor_name], stream)
    stream.synchronize()
    return {tensor_name: host_buffers[tensor_name][0].copy() for tensor_name in ("boxes", "scores")}


def decode_detections(
    outputs: dict[str, np.ndarray], fill_fraction: np.ndarray, image_size: tuple[int, int]
) -> list[dict]:
    """Apply the threshold and per-class NMS. Return boxes in the image's pixel coordinates."""
    box_indices, class_ids = np.nonzero(outputs["scores"] > THRESHOLD)
    scores = outputs["scores"][box_indices, class_ids].tolist()
    corners = (
        (outputs["boxes"][box_indices].reshape(-1, 2, 2) - 0.5) / fill_fraction + 0.5
    ) * image_size
    xywh = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]])
    kept_indices = cv2.dnn.NMSBoxesBatched(
        xywh.tolist(), scores, class_ids.tolist(), THRESHOLD, NMS_THRESHOLD
    )
    xyxy = corners.clip(0, image_size).reshape(-1, 4).round(1).tolist()
    return [
        {"class_id": int(class_ids[i]), "score": scores[i], "xyxy": xyxy[i]} for i in kept_indices
    ]


def main(engine_path: str, image_path: str) -> None:
    manifest = json.loads(Path(f"{engine_path}.json").read_text("utf-8"))
    image = cv2.imread(image_path)
    if image is None:
        sys.exit(f"cannot read {image_path}")
    input_tensor, fill_fraction = preprocess_image(image, manifest["signature"])

    import pycuda.autoprimaryctx  # noqa: F401 (importing it makes a context current)

    outputs = run_inference(Path(engine_path).read_bytes(), manifest, input_tensor)
    for detection in decode_detections(outputs, fill_fraction, image.shape[1::-1]):
        print(json.dumps(detection))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

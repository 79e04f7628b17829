"""Compares the kernels and their batch buffers with the reference."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from darknet2trt import CheckError, MachineError
from darknet2trt.model.network import Signature
from darknet2trt.options import ResizeMode
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.runtime import kernel_compiler, kernel_params
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.image_view import create_host_view
from tests.model_fixtures import CASES, DETECTOR_CASES, load_case

THRESHOLDS = Thresholds(0.25, 0.45)
SIGNATURE = Signature(3, 24, 40, ResizeMode.LETTERBOX, 0.5, 3, (), 500, "default", None, (), False)


def create_random_image(height, width, *channel_shape):
    """Return a random uint8 image, seeded by `height`."""
    return np.random.default_rng(height).integers(0, 256, (height, width, *channel_shape), np.uint8)


def create_random_outputs(signature, seed=0, size=0.15):
    """Return random detector outputs, with box half-sizes of up to `size`."""
    generator = np.random.default_rng(seed)
    centers = generator.random((signature.boxes, 2))
    half_sizes = generator.random((signature.boxes, 2)) * size
    boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    scores = generator.random((signature.boxes, signature.classes)).round(3)  # with many ties
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def assert_matches_reference(harness, signature, images, outputs, thresholds=THRESHOLDS):
    for image_index, (image, tensors) in enumerate(zip(images, outputs, strict=True)):
        harness.add_frame(create_host_view(image), thresholds)
        for name, tensor in tensors.items():
            harness.tensors[name][image_index] = tensor
    results = harness.run_pipeline()
    for image, tensors, actual in zip(images, outputs, results, strict=True):
        expected = postprocess_outputs(
            tensors, signature, signature.get_resize_transform(*image.shape[1::-1]), *thresholds
        )
        assert type(actual) is type(expected)
        for field, values in vars(expected).items():
            np.testing.assert_array_equal(getattr(actual, field), values, strict=True)
    return results


@pytest.mark.parametrize("capability", [(7, 5), (8, 7), (9, 0), (12, 0)])
def test_get_cubin_compiles_for_capability(capability):
    assert kernel_compiler.get_cubin(capability).startswith(b"\x7fELF")


def test_get_cubin_rejects_unsupported_capability():
    with pytest.raises(MachineError, match=r"NVRTC.*sm_30"):
        kernel_compiler.get_cubin((3, 0))


def test_kernel_params_sizes_match_cuda(host_library):
    struct_sizes = list((ctypes.c_int * 3).in_dll(host_library, "fake_cuda_structure_sizes"))
    assert struct_sizes == [
        ctypes.sizeof(kernel_params.KernelParams),
        ctypes.sizeof(kernel_params.ImageParams),
        kernel_params.DETECTION_DTYPE.itemsize,
    ]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("resize_mode", ResizeMode)
def test_preprocess_is_bit_identical_to_reference(harness_factory, resize_mode, channels):
    image_sizes = [(1, 1), (1, 300), (300, 1), (8, 13), (24, 40), (97, 31), (333, 500), (720, 1280)]
    signature = replace(SIGNATURE, fit=resize_mode, channels=channels)
    harness = harness_factory(signature, len(image_sizes))
    for image_size in image_sizes:
        harness.add_frame(create_host_view(create_random_image(*image_size, 3)), THRESHOLDS)
    for tensor, image_size in zip(harness.run_preprocess(), image_sizes, strict=True):
        np.testing.assert_array_equal(
            tensor, preprocess_image(create_random_image(*image_size, 3), signature)
        )


VIEWS = {
    "bgr": lambda image: image[:, :, ::-1],
    "upside down": lambda image: image[::-1, ::-1],
    "rgba": lambda image: np.dstack([image, image[:, :, :1]]),
    "bgra without alpha": lambda image: np.dstack([image, image[:, :, :1]])[:, :, 2::-1],
    "rotated": np.rot90,
    "crop": lambda image: image[5:-21, 7:20],
    "bgr crop": lambda image: image[5:-21, 7:20, ::-1],
    "sparse": lambda image: image[::3, ::2],
    "planar": lambda image: image.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "fortran": np.asfortranarray,
    "gray": lambda image: image[:, :, 0].copy(),
    "gray column": lambda image: image[:, :, 1:2],
    "broadcast": lambda image: np.broadcast_to(image[:1, :, :1], image.shape),
}


@pytest.mark.parametrize("height", [51, 260], ids=["all rows", "sampled rows"])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_preprocess_reads_strided_views(harness_factory, is_pinned, height):
    harness = harness_factory(SIGNATURE)
    image = harness.allocator.allocate_pinned(height * 67 * 3 + 16)[5:-11].reshape(height, 67, 3)
    image[:] = create_random_image(height, 67, 3)
    for view_name, create_view in VIEWS.items():
        frame = create_view(image)
        is_zero_copy = is_pinned and np.shares_memory(frame, image)
        harness.add_frame(create_host_view(frame, is_pinned=is_zero_copy), THRESHOLDS)
        dense_rgb = np.broadcast_to(np.atleast_3d(frame)[:, :, :3], (*frame.shape[:2], 3)).copy()
        np.testing.assert_array_equal(
            harness.run_preprocess()[0], preprocess_image(dense_rgb, SIGNATURE), view_name
        )
        harness.buffers.clear()


@pytest.mark.parametrize("resize_mode", ResizeMode)
def test_preprocess_reads_sampled_rows_for_tall_network(harness_factory, resize_mode):
    signature = replace(SIGNATURE, fit=resize_mode, height=40, width=24)
    harness, image = harness_factory(signature), create_random_image(200, 310, 3)
    harness.add_frame(create_host_view(image), THRESHOLDS)
    np.testing.assert_array_equal(harness.run_preprocess()[0], preprocess_image(image, signature))


@pytest.mark.parametrize("resize_mode", ResizeMode)
def test_preprocess_reads_sampled_columns_of_rotated_images(harness_factory, resize_mode):
    signature = replace(SIGNATURE, fit=resize_mode)
    sizes = [(300, 1), (900, 20), *((height, 150) for height in range(81, 181))]
    images = [np.rot90(create_random_image(*size, 3), 1 + 2 * (size[0] % 2)) for size in sizes]
    harness = harness_factory(signature, len(images))
    for image in images:
        harness.add_frame(create_host_view(image), THRESHOLDS)
    expected = [preprocess_image(image, signature) for image in images]
    np.testing.assert_array_equal(harness.run_preprocess(), expected)


def test_release_input_allows_buffer_reuse(harness_factory):
    harness = harness_factory(SIGNATURE, 2)
    buffer = harness.allocator.allocate_pinned(16 * 16 * 3).reshape(16, 16, 3)
    images = create_random_image(16, 16, 3), 255 - create_random_image(16, 16, 3)
    for image in images:
        buffer[:] = image
        harness.add_frame(create_host_view(buffer, is_pinned=True), THRESHOLDS)
        harness.run_preprocess()
        harness.buffers.release_input()
    buffer[:] = 0
    np.testing.assert_array_equal(
        harness.run_preprocess(), [preprocess_image(image, SIGNATURE) for image in images]
    )


@pytest.mark.parametrize("case_name", DETECTOR_CASES)
def test_nms_matches_reference_on_golden_cases(harness_factory, case_name):
    model, golden_arrays = load_case(case_name)
    outputs = {
        output_name: batch_output[0]
        for output_name, batch_output in model.predict(golden_arrays["input"]).items()
    }
    image = create_random_image(model.signature.height, model.signature.width, 3)
    thresholds = Thresholds(CASES[case_name]["thresh"], CASES[case_name]["nms"])
    (actual,) = assert_matches_reference(
        harness_factory(model.signature), model.signature, [image], [outputs], thresholds
    )
    assert len(actual) == len(golden_arrays["detections"])


@pytest.mark.parametrize("nms", [0.45, 1])
@pytest.mark.parametrize("box_count", [500, 1500], ids=["within capacity", "over capacity"])
def test_agnostic_nms_matches_reference(harness_factory, box_count, nms):
    signature = replace(SIGNATURE, boxes=box_count)
    outputs = create_random_outputs(signature)
    outputs["scores"] = outputs["scores"].round(1)  # the classes of a box often tie
    (actual,) = assert_matches_reference(
        harness_factory(signature),
        signature,
        [create_random_image(24, 40)],
        [outputs],
        Thresholds(0.25, nms, is_agnostic=True),
    )
    assert set(actual.class_id) == {0, 1, 2}
    if nms == 1:
        assert len(actual) == (outputs["scores"].max(1) > 0.25).sum()


@pytest.mark.parametrize("is_agnostic", [False, True])
def test_nms_suppresses_other_classes_only_if_agnostic(harness_factory, is_agnostic):
    signature = replace(SIGNATURE, boxes=3)
    outputs = {
        "boxes": np.float32([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.45], [0.6, 0.6, 1, 1]]),
        "scores": np.float32([[0.5, 0.9, 0], [0, 0, 0.8], [0.7, 0, 0.7]]),
    }
    thresholds = Thresholds(0.25, 0.45, is_agnostic)
    (actual,) = assert_matches_reference(
        harness_factory(signature), signature, [create_random_image(24, 40)], [outputs], thresholds
    )
    assert actual.class_id.tolist() == ([1, 0] if is_agnostic else [1, 2, 0, 2, 0])


@pytest.mark.parametrize("nms_beta", [None, 0.6, 1.0])
def test_nms_uses_each_images_transform(harness_factory, nms_beta):
    signature = replace(SIGNATURE, nms_beta=nms_beta)
    images = [
        create_random_image(10, 90, 3),
        create_random_image(80, 20, 3),
        create_random_image(30, 30),
    ]
    harness = harness_factory(signature, 4)
    results = assert_matches_reference(
        harness, signature, images, [create_random_outputs(signature, seed) for seed in range(3)]
    )
    assert all(len(actual) > 100 for actual in results)
    assert_matches_reference(
        harness, signature, images[:1], [create_random_outputs(signature, 7)], Thresholds(0.9, 0.1)
    )


def test_grow_buffers_keeps_all_detections(harness_factory):
    signature = replace(SIGNATURE, boxes=3000)
    outputs = create_random_outputs(signature, size=0.01)
    outputs["scores"] = np.sort(outputs["scores"], axis=0) * np.float32(0.9)
    outputs["scores"][-1, 2] = 1
    harness = harness_factory(signature)
    (actual,) = assert_matches_reference(
        harness, signature, [create_random_image(9, 9)], [outputs], Thresholds(0.001, 0.45)
    )
    assert len(actual) > 8192
    assert (actual.confidence[0], actual.class_id[0]) == (1, 2)


def test_nms_returns_empty_arrays_without_candidates(harness_factory):
    (actual,) = assert_matches_reference(
        harness_factory(SIGNATURE),
        SIGNATURE,
        [create_random_image(9, 9)],
        [create_random_outputs(SIGNATURE)],
        Thresholds(1, 0.45),
    )
    assert actual.xyxy.shape == (0, 4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("output_name", ["boxes", "scores"])
def test_read_results_rejects_non_finite_output(harness_factory, output_name, value):
    outputs = create_random_outputs(SIGNATURE)
    outputs[output_name][-1, -1] = value
    with pytest.raises(CheckError, match="NaN"):
        assert_matches_reference(
            harness_factory(SIGNATURE), SIGNATURE, [create_random_image(9, 9)], [outputs]
        )


def test_download_outputs_copies_classifier_scores(harness_factory):
    signature = replace(SIGNATURE, boxes=0, classes=20_000, output_shape=(20_000,))
    outputs = [
        {"output": np.random.default_rng(seed).random(20_000, np.float32)} for seed in (1, 2)
    ]
    results = assert_matches_reference(
        harness_factory(signature, 3), signature, [create_random_image(9, 9)] * 2, outputs
    )
    assert [actual.class_id[0] for actual in results] == [
        tensors["output"].argmax() for tensors in outputs
    ]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("slice_step", [1, 3], ids=["dense", "sparse"])
def test_preprocess_reads_alpha_only_for_four_channels(harness_factory, channels, slice_step):
    signature, image = (
        replace(SIGNATURE, channels=channels),
        create_random_image(40, 90, 4)[::slice_step, ::slice_step],
    )
    harness = harness_factory(signature)
    harness.add_frame(create_host_view(image), THRESHOLDS)
    np.testing.assert_array_equal(harness.run_preprocess()[0], preprocess_image(image, signature))
    ignores_alpha = np.array_equal(
        harness.run_preprocess()[0], preprocess_image(image[:, :, :3], signature)
    )
    assert ignores_alpha == (channels < 4)

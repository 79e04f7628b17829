"""Labels are drawn wherever they occlude little of the image."""

import unicodedata

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt import annotate
from darknet2trt.model.results import Classifications, Detections
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

BACKGROUND = 7


def create_detections(boxes, class_ids=None):
    box_count = len(boxes)
    return Detections(
        np.array(boxes, np.float32).reshape(box_count, 4),
        np.linspace(0.9, 0.5, box_count, dtype=np.float32),
        np.array(class_ids or [0] * box_count, np.int64),
    )


def draw_result(result, size=(640, 480), class_name="person"):
    image = np.full((size[1], size[0], 3), BACKGROUND, np.uint8)
    image.flags.writeable = False
    return annotate(image, result, (class_name, "b", "c"))


def get_changed_mask(image):
    return (image != BACKGROUND).any(axis=2)


def measure_label_size(box, **draw_options):
    """Return the height and width of the label drawn above `box`."""
    label_mask = get_changed_mask(draw_result(create_detections([box]), **draw_options))[: box[1]]
    return label_mask.any(axis=1).sum(), label_mask.any(axis=0).sum()


def test_annotate_draws_only_outlines_for_dense_small_boxes():
    boxes = [(x, y, x + 14, y + 20) for x in range(0, 620, 24) for y in range(0, 440, 40)]
    outline_mask = np.zeros((480, 640), bool)
    for left, top, right, bottom in boxes:
        outline_mask[top:bottom, left:right] = True
        outline_mask[top + 1 : bottom - 1, left + 1 : right - 1] = False
    np.testing.assert_array_equal(
        get_changed_mask(draw_result(create_detections(boxes))), outline_mask
    )


def test_annotate_labels_large_box_among_dense_boxes():
    dense_boxes = [(x, 400, x + 8, 420) for x in range(0, 630, 10)]
    assert get_changed_mask(draw_result(create_detections([*dense_boxes, (100, 100, 300, 300)])))[
        :100
    ].any()


def test_label_scales_with_box_and_fits_its_width():
    box_widths = (150, 300, 1500)
    label_sizes = [
        measure_label_size((200, 200, 200 + box_width, 1900), size=(4000, 3000))
        for box_width in box_widths
    ]
    assert 0 < label_sizes[0][0] < label_sizes[1][0] < label_sizes[2][0] < 100
    assert all(
        width <= 1.05 * box_width
        for (_, width), box_width in zip(label_sizes, box_widths, strict=True)
    )


def test_annotate_labels_isolated_small_box():
    assert min(measure_label_size((300, 200, 312, 212))) >= 10


def test_label_does_not_cover_small_adjacent_box():
    image = draw_result(create_detections([(100, 100, 300, 300), (120, 84, 134, 98)]))
    assert not get_changed_mask(image)[85:97, 121:133].any()
    assert get_changed_mask(image)[103:115, 103:150].all()


def test_annotate_shows_best_class_of_multi_label_box():
    box = (100, 100, 300, 300)
    multi_label_detections, single_label_detections = (
        create_detections([box, box], [1, 2]),
        create_detections([box], [1]),
    )
    np.testing.assert_array_equal(
        draw_result(multi_label_detections), draw_result(single_label_detections)
    )


def render_class_name(class_name):
    return draw_result(create_detections([(50, 100, 600, 300)]), class_name=class_name).tobytes()


def test_annotate_renders_accented_greek_and_cyrillic_names():
    class_names = ["0", "e", "é", "è", "u", "ü", "l", "ł", "ş", "ệ", "ж", "я", "λ", "?"]
    assert len(set(map(render_class_name, class_names))) == len(class_names)
    assert render_class_name(unicodedata.normalize("NFD", "é")) == render_class_name("é")


@pytest.mark.parametrize("class_name", ["正方形", "car 車", "a\x1b[31m", "\udc80"], ids=ascii)
def test_annotate_falls_back_to_class_id_for_unrenderable_name(class_name):
    assert render_class_name(class_name) == render_class_name("0")


@pytest.mark.parametrize("size", [(1, 1), (5, 300), (300, 5), (28, 28)], ids=str)
def test_annotate_preserves_shape_of_tiny_image(size):
    width, height = size
    detections = create_detections([(0, 0, width, height), (width, height, width, height)])
    classifications = Classifications(np.float32([0.6, 0.3]), np.array([1, 0]))
    for result in (detections, classifications, create_detections([])):
        assert draw_result(result, size, class_name="long " * 50).shape == (height, width, 3)


def test_annotate_lists_classifications_in_top_left_corner():
    classifications = Classifications(np.float32([0.6, 0.3, 0.1]), np.array([1, 0, 2]))
    image = draw_result(classifications)
    assert len(np.unique(image[get_changed_mask(image)[:, 0], 0], axis=0)) == 3
    assert not get_changed_mask(image)[100:].any()
    assert not get_changed_mask(image)[:, 200:].any()


def test_annotate_matches_run_save_and_keeps_its_input(cli, tmp_path):
    image, detector = darknet2trt.read_image(SHAPES_IMAGE), darknet2trt.Detector(SHAPES_CFG)
    PIL.Image.fromarray(image).save(path := tmp_path / "input.png")
    cli("run", SHAPES_CFG, path, "--save", tmp_path / "out")
    actual = annotate(path, detector(image), detector.names)
    np.testing.assert_array_equal(actual, darknet2trt.read_image(tmp_path / "out/input.png"))
    np.testing.assert_array_equal(annotate(image, detector(image), detector.names), actual)
    np.testing.assert_array_equal(image, darknet2trt.read_image(path))
    gray_image = image[:, :, 1]
    np.testing.assert_array_equal(
        annotate(gray_image, detector(image)),
        annotate(np.dstack([gray_image] * 3), detector(image)),
    )
    for invalid_image, pattern in (b"", "bytes"), (image / 255, "float64"):
        with pytest.raises(darknet2trt.InputError, match=pattern):
            annotate(invalid_image, detector(image))
    with pytest.raises(darknet2trt.InputError, match=r"names.*\b1\b.*\b2"):
        annotate(image, detector(image), ["circle"])


def test_annotate_rejects_list_of_results():
    with pytest.raises(darknet2trt.InputError, match=r"result.*list"):
        draw_result([create_detections([])])

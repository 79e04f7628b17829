import weakref

import darknet2trt
from darknet2trt.media.prefetch import WORKER_COUNT
from darknet2trt.workflows.calibration import data_loader
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

SIGNATURE = darknet2trt.load(SHAPES_CFG).signature


def record_decoded_images(monkeypatch):
    image_references = []

    def read_image(path, alpha, bit_depth):
        image = darknet2trt.read_image(path)
        image_references.append(weakref.ref(image))
        return image

    monkeypatch.setattr(data_loader, "read_image", read_image)
    return image_references


def test_load_samples_decodes_each_image_once(monkeypatch):
    image_references = record_decoded_images(monkeypatch)
    samples = list(data_loader.load_samples([SHAPES_IMAGE] * 3, SIGNATURE, 20, seed=0))
    assert (len(samples), len(image_references)) == (20, 3)
    assert len({sample.tensor.tobytes() for sample in samples}) == 20 - 2  # 3 samples are equal


def test_load_samples_releases_images_after_cropping(monkeypatch):
    image_references = record_decoded_images(monkeypatch)
    for _ in data_loader.load_samples([SHAPES_IMAGE] * 60, SIGNATURE, 120, seed=0):
        assert (
            sum(image_reference() is not None for image_reference in image_references)
            <= 2 * WORKER_COUNT + 3
        )
    assert len(image_references) == 60

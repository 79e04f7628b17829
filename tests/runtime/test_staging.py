import numpy as np
import pytest

from darknet2trt.model.network import Signature
from darknet2trt.options import ResizeMode
from darknet2trt.runtime.image_view import create_host_view
from darknet2trt.runtime.staging import Stager, is_staging_buffer

SIGNATURE = Signature(3, 24, 40, ResizeMode.STRETCH, 0.5, 3, (), 500, "default", None, (), False)


@pytest.fixture
def stager():
    return Stager(lambda size_bytes: np.empty(size_bytes, np.uint8), SIGNATURE)


@pytest.mark.parametrize(("height", "expected_row_count"), [(30, 30), (48, 48), (2000, 48)])
def test_stage_copies_only_sampled_rows(stager, height, expected_row_count):
    _, (copy,) = stager.stage(create_host_view(np.zeros((height, 100, 3), np.uint8)))
    assert copy.destination.shape == (expected_row_count, 300)


def test_stage_copies_only_sampled_columns_of_rotated_image(stager):
    _, (copy,) = stager.stage(create_host_view(np.rot90(np.zeros((2000, 100, 3), np.uint8))))
    assert copy.destination.shape == (2 * SIGNATURE.width, 300)


def test_allocate_image_is_pinned_only_if_most_rows_are_read(stager):
    image = stager.allocate_image(96, 50)
    assert all(map(is_staging_buffer, [image, np.rot90(image)[1:]]))
    assert not any(map(is_staging_buffer, [image.copy(), stager.allocate_image(97, 50)]))


def test_allocate_image_reuses_buffer_only_after_last_view(stager):
    view = stager.allocate_image(8, 8)[:, ::-1]
    address = view[:, ::-1].ctypes.data
    assert stager.allocate_image(8, 8).ctypes.data != address
    del view
    assert stager.allocate_image(8, 8).ctypes.data == address


def test_stage_reuses_buffer_only_after_release(stager):
    frame = create_host_view(np.zeros((30, 30), np.uint8))
    first_view, second_view = stager.stage(frame)[0], stager.stage(frame)[0]
    assert first_view.address != second_view.address
    first_buffer = first_view.owner.buffer
    del first_view
    assert stager.stage(frame)[0].owner.buffer is first_buffer

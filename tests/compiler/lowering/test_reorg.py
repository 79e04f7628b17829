"""Reorg is a permutation, so these tests use non-square inputs with distinct values."""

from math import prod

import numpy as np
import pytest

from tests.model_fixtures import create_random_model
from tests.runners import ALL_BACKENDS, compute_outputs

pytestmark = pytest.mark.parametrize("backend", ALL_BACKENDS)


def compute_source_indices(backend, directory, layers, shape):
    """Return the input index of each output value. FP16 holds these small values exactly."""
    model = create_random_model(
        directory, layers, channels=shape[0], height=shape[1], width=shape[2]
    )
    input_tensor = np.arange(1, prod(shape) + 1, dtype=np.float32).reshape(1, *shape)
    return (compute_outputs(backend, model, input_tensor)["output"].ravel() - 1).tolist()


EXPECTED_INDICES = {
    "[reorg] stride=2": [0, 2, 4, 6, 16, 18, 20, 22, 1, 3, 5, 7, 17, 19, 21, 23,
                         8, 10, 12, 14, 24, 26, 28, 30, 9, 11, 13, 15, 25, 27, 29, 31],
    "[reorg] stride=2 reverse=1": [0, 8, 1, 9, 2, 10, 3, 11, 16, 24, 17, 25, 18, 26, 19, 27,
                                   4, 12, 5, 13, 6, 14, 7, 15, 20, 28, 21, 29, 22, 30, 23, 31],
    "[reorg3d] stride=2": [0, 2, 8, 10, 16, 18, 24, 26, 1, 3, 9, 11, 17, 19, 25, 27,
                           4, 6, 12, 14, 20, 22, 28, 30, 5, 7, 13, 15, 21, 23, 29, 31],
    "[reorg] flatten=1": [8 * channel + index for index in range(8) for channel in range(4)],
    "[reorg] flatten=1 reverse=1": [4 * index + plane for plane in range(4) for index in range(8)],
    "[reorg] extra=3": [*range(32), -1, -1, -1],
}  # fmt: skip


@pytest.mark.parametrize("layer", EXPECTED_INDICES)
def test_reorg_matches_expected_indices(backend, layer, tmp_path):
    assert compute_source_indices(backend, tmp_path, layer, (4, 2, 4)) == EXPECTED_INDICES[layer]


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("mode", ["[reorg]", "[reorg] reverse=1", "[reorg] flatten=1", "[reorg3d]"])
def test_reorg_preserves_every_value(backend, mode, stride, tmp_path):
    shape = 2 * stride**2, 2 * stride, 5 * stride
    assert sorted(compute_source_indices(backend, tmp_path, f"{mode} stride={stride}", shape)) == [
        *range(prod(shape))
    ]


@pytest.mark.parametrize("stride", [2, 3])
def test_reorg_reverse_inverts_space_to_depth(backend, stride, tmp_path):
    layers, shape = f"[reorg3d] stride={stride} [reorg] stride={stride} reverse=1", (5, 6, 12)
    assert compute_source_indices(backend, tmp_path, layers, shape) == [*range(prod(shape))]


@pytest.mark.parametrize("stride", [2, 3])
def test_reorg_reverse_on_same_shape_inverts_default_mode(backend, stride, tmp_path):
    shape = 2 * stride**2, 2 * stride, 3 * stride
    forward_indices = compute_source_indices(backend, tmp_path, f"[reorg] stride={stride}", shape)
    reverse_indices = compute_source_indices(
        backend, tmp_path, f"[reorg] stride={stride} reverse=1", shape
    )
    assert [forward_indices[int(index)] for index in reverse_indices] == [*range(prod(shape))]


def test_reorg_reverse_inverts_flatten(backend, tmp_path):
    layers = "[reorg] flatten=1 [reorg] flatten=1 reverse=1"
    assert compute_source_indices(backend, tmp_path, layers, (3, 4, 5)) == [*range(60)]

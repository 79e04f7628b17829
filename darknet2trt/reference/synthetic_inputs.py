"""Seeded synthetic inputs with gradients, sharp edges, saturated colors and noise."""

import numpy as np

from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array, Shape


def create_synthetic_image(height: int, width: int, channels: int = 3, seed: int = 0) -> Image:
    """Return a uint8 image of rectangles and ellipses on a gradient, determined by `seed`."""
    generator = np.random.default_rng(seed)
    y, x = np.meshgrid(
        np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij", sparse=True
    )
    base_color, gradient_y, gradient_x = generator.uniform(0, 110, (3, channels))
    scene = base_color + y[..., None] * gradient_y + x[..., None] * gradient_x
    for shape_index in range(16):
        (center_y, center_x), (half_height, half_width) = (
            generator.random(2),
            generator.uniform(0.03, 0.2, 2),
        )
        dy, dx = np.abs(y - center_y) / half_height, np.abs(x - center_x) / half_width
        shape_mask = (dy < 1) & (dx < 1) if shape_index % 2 else dy * dy + dx * dx < 1
        scene[shape_mask] = generator.uniform(-60, 315, channels)
    scene += generator.integers(-10, 11, scene.shape, np.int8)
    image: Image = scene.clip(0, 255).astype(np.uint8)
    return image


def create_noise_image(height: int, width: int, channels: int, cell_size: int) -> Image:
    """Return a uint8 image of high-contrast noise, in square cells of `cell_size` pixels."""
    generator = np.random.default_rng(0)
    grid_shape = height // cell_size + 1, width // cell_size + 1
    brightness, color = (
        generator.standard_normal((*grid_shape, depth), np.float32) for depth in (1, channels)
    )
    cells: Image = (128 + 128 * brightness + 64 * color).clip(0, 255).astype(np.uint8)
    return cells.repeat(cell_size, 0).repeat(cell_size, 1)[:height, :width].copy()


def create_synthetic_tensor(shape: Shape, seed: int = 0) -> Array:
    """Return a synthetic network input with shape (1, *shape), in [0, 1]."""
    channels, height, width = shape
    return convert_to_tensor(create_synthetic_image(height, width, channels, seed))


def convert_to_tensor(image: Image) -> Array:
    """Return `image`, which may have any channel count, as a batch of one in [0, 1]."""
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / np.float32(255)

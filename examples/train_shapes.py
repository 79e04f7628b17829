"""Train the tiny YOLOv2-style detector in configs/shapes.cfg on synthetic scenes.

    pip install torch numpy opencv-python-headless
    python examples/train_shapes.py out

Writes shapes.cfg, .weights and .names, and a sample: shapes.jpg, with its true boxes in
shapes.txt. Runs on one CPU thread. Everything is seeded, but rounding differs between
processors, so the trained weights differ between machines.
"""

import argparse
import struct
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

Image = NDArray[np.uint8]  # (height, width, 3), RGB
Labels = NDArray[np.float32]  # a row per shape: class, then cx, cy, w, h as fractions of the image

VERTEX_COUNTS = {"circle": 64, "square": 4, "triangle": 3}  # every class is a regular polygon
INPUT_SIZE = 160
GRID_SIZE = INPUT_SIZE // 16
ANCHORS = ((1.2, 1.2), (2.2, 2.2), (3.6, 3.6))  # in grid cells
FIELD_COUNT = 5 + len(VERTEX_COUNTS)  # x, y, w, h, objectness, classes
BATCH_SIZE = 16
TRAINING_SEED, SAMPLE_SEED = 0, 3


def draw_background(rng: np.random.Generator, width: int, height: int) -> Image:
    """Return a background that interpolates a random grid of 1x1 to 6x6 colors."""
    grid_shape = rng.integers(1, 7, 2)
    colors = rng.uniform(0, 255, 3) + rng.normal(0, rng.uniform(0, 40), (*grid_shape, 3))
    return np.asarray(cv2.resize(colors.clip(0, 255).astype(np.uint8), (width, height)), np.uint8)


def draw_scene(
    rng: np.random.Generator, width: int, height: int, shape_count: int
) -> tuple[Image, Labels]:
    """Draw up to `shape_count` shapes that contrast with the background and do not overlap."""
    image = draw_background(rng, width, height)
    image_size = np.array([width, height])
    occupancy_mask = np.zeros((height, width), bool)
    labels: list[list[float]] = []
    for _ in range(5 * shape_count):
        class_id = int(rng.integers(len(VERTEX_COUNTS)))
        vertex_count = list(VERTEX_COUNTS.values())[class_id]
        rotation = rng.uniform(-np.pi, np.pi) * rng.choice([0, 1, 1])  # 0 for a third of the shapes
        angles = np.pi / 2 + (2 * np.arange(vertex_count) + 1) * np.pi / vertex_count + rotation
        outline = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        outline -= outline.min(axis=0)
        outline *= max(image_size) * np.exp(rng.uniform(np.log(0.08), np.log(0.45))) / outline.max()
        shape_size = outline.max(axis=0)
        origin = rng.uniform(0, image_size - shape_size)
        (left, top), (right, bottom) = origin.astype(int), (origin + shape_size).astype(int) + 1
        box_slice = np.s_[top:bottom, left:right]
        color = rng.uniform(0, 255, 3)
        if (
            occupancy_mask[box_slice].any()
            or np.abs(color - cv2.mean(image[box_slice])[:3]).max() < 70
        ):
            continue
        occupancy_mask[box_slice] = True
        # With shift=4, coordinates are in 1/16 pixel, relative to the first pixel's center.
        points = ((origin + outline - 0.5) * 16).round().astype(np.int32)
        cv2.fillConvexPoly(image, points, color.tolist(), cv2.LINE_AA, shift=4)
        labels.append([class_id, *(origin + shape_size / 2) / image_size, *shape_size / image_size])
        if len(labels) == shape_count:
            break
    return image, np.array(labels, np.float32).reshape(-1, 5)


def resize_sample(image: Image, labels: Labels, letterbox: bool) -> tuple[Image, Labels]:
    """Resize to the network's input as Darknet does: corners aligned, no antialiasing."""
    image_size = np.array(image.shape[1::-1])
    input_size = np.array([INPUT_SIZE, INPUT_SIZE])
    resized_size = image_size * INPUT_SIZE // max(image_size) if letterbox else input_size
    margin = (INPUT_SIZE - resized_size) // 2
    transform = np.column_stack([np.diag((resized_size - 1) / (image_size - 1)), margin])
    resized_image = cv2.warpAffine(image, transform, (INPUT_SIZE,) * 2, borderValue=(128, 128, 128))
    scale, offset = resized_size / INPUT_SIZE, margin / INPUT_SIZE
    resized_labels = labels * [1, *scale, *scale] + [0, *offset, 0, 0]
    return np.asarray(resized_image, np.uint8), resized_labels.astype(np.float32)


def draw_batch(rng: np.random.Generator) -> tuple[Tensor, list[Tensor]]:
    """Draw scenes of random aspect ratios, stretch or letterbox them, and add noise."""
    images, batch_labels = [], []
    for _ in range(BATCH_SIZE):
        long_side = int(rng.integers(INPUT_SIZE, 3 * INPUT_SIZE))
        width, height = rng.permutation([long_side, int(long_side * rng.uniform(0.52, 1))])
        scene = draw_scene(rng, width, height, shape_count=int(rng.integers(10)))
        image, labels = resize_sample(*scene, letterbox=rng.random() < 0.6)
        images.append(image)
        batch_labels.append(torch.from_numpy(labels))
    pixels = torch.from_numpy(np.stack(images)) / 255
    pixels += torch.randn_like(pixels) * 0.08 * torch.rand(BATCH_SIZE, 1, 1, 1) ** 2
    return pixels.clamp(0, 1).permute(0, 3, 1, 2), batch_labels


class Convolutional(nn.Module):
    """Darknet's [convolutional]: BatchNorm and leaky ReLU, or only a bias if `linear`."""

    def __init__(self, channels: int, filters: int, size: int, linear: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, size, padding=size // 2, bias=linear)
        self.norm = None if linear else nn.BatchNorm2d(filters)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return x if self.norm is None else functional.leaky_relu(self.norm(x), 0.1, inplace=True)

    def format_section(self) -> str:
        return format_section(
            "convolutional",
            **({} if self.norm is None else {"batch_normalize": 1}),
            filters=self.conv.out_channels,
            size=self.conv.kernel_size[0],
            stride=1,
            pad=1,
            activation="linear" if self.norm is None else "leaky",
        )

    def serialize_weights(self) -> bytes:
        """Return the layer's arrays in the order of a .weights file."""
        arrays = self.state_dict()
        batchnorm_names = ["norm.bias", "norm.weight", "norm.running_mean", "norm.running_var"]
        array_names = [*(["conv.bias"] if self.norm is None else batchnorm_names), "conv.weight"]
        return b"".join(arrays[name].numpy().astype("<f4").tobytes() for name in array_names)


def apply_reorg(x: Tensor) -> Tensor:
    """Apply YOLOv2's [reorg] at stride 2: the shape of space-to-depth, in another element order."""
    batch_size, channel_count, height, width = x.shape
    shuffled_tensor = x.reshape(batch_size, channel_count // 4, height, 2, width, 2).permute(
        0, 3, 5, 1, 2, 4
    )
    return shuffled_tensor.reshape(batch_size, channel_count * 4, height // 2, width // 2)


def format_section(name: str, **keys: object) -> str:
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())


class ShapeDetector(nn.Module):
    """A small YOLOv2. Convolutions are declared in the order of the cfg."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.ModuleList(
            Convolutional(*channels, size=3) for channels in [(3, 8), (8, 16), (16, 32), (32, 32)]
        )
        self.context = nn.Sequential(Convolutional(32, 48, size=3), Convolutional(48, 48, size=3))
        self.passthrough = Convolutional(32, 4, size=1)
        self.merge = Convolutional(16 + 48, 32, size=3)
        self.output = Convolutional(32, len(ANCHORS) * FIELD_COUNT, size=1, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        """Return the input of [region] as (batch, anchor, row, column, field)."""
        for layer in self.backbone:
            fine_features = layer(x)
            x = functional.max_pool2d(fine_features, 2)
        merged_features = torch.cat(
            [apply_reorg(self.passthrough(fine_features)), self.context(x)], dim=1
        )
        logits: Tensor = self.output(self.merge(merged_features))
        logits = logits.reshape(-1, len(ANCHORS), FIELD_COUNT, GRID_SIZE, GRID_SIZE)
        return logits.permute(0, 1, 3, 4, 2)

    def get_convolutions(self) -> list[Convolutional]:
        return [module for module in self.modules() if isinstance(module, Convolutional)]

    def format_cfg(self) -> str:
        (
            *backbone_sections,
            context_section_1,
            context_section_2,
            passthrough_section,
            merge_section,
            output_section,
        ) = (layer.format_section() for layer in self.get_convolutions())
        pool_section = format_section("maxpool", size=2, stride=2)
        anchors = ", ".join(f"{width},{height}" for width, height in ANCHORS)
        region_section = format_section(
            "region",
            anchors=anchors,
            num=len(ANCHORS),
            classes=len(VERTEX_COUNTS),
            coords=4,
            softmax=1,
        )
        parts = [
            "# YOLOv2 in miniature: finds circles, squares and triangles.",
            "# Written, with its weights, by examples/train_shapes.py.\n",
            format_section("net", width=INPUT_SIZE, height=INPUT_SIZE, channels=3),
            "# Backbone, down to stride 16\n",
            *(f"{layer}\n{pool_section}" for layer in backbone_sections),
            context_section_1,
            context_section_2,
            "# Passthrough from stride 8\n",
            format_section("route", layers=-4),
            passthrough_section,
            format_section("reorg", stride=2),
            format_section("route", layers="-1,-4"),
            "# Head\n",
            merge_section,
            output_section,
            region_section,
        ]
        return "\n".join(parts)

    def serialize_weights(self, image_count: int) -> bytes:
        """Return a .weights file of version 0.2.0 (pjreddie's fork), which implies a letterbox."""
        header = struct.pack("<3iQ", 0, 2, 0, image_count)
        return header + b"".join(layer.serialize_weights() for layer in self.get_convolutions())


def decode_boxes(logits: Tensor) -> Tensor:
    """Return the boxes of [region] as cx, cy, w, h in grid cells."""
    cells = torch.stack(
        torch.meshgrid(torch.arange(GRID_SIZE), torch.arange(GRID_SIZE), indexing="xy"), -1
    )
    sizes = logits[..., 2:4].exp() * torch.tensor(ANCHORS)[:, None, None]
    return torch.cat([cells + logits[..., :2].sigmoid(), sizes], dim=-1)


def compute_iou(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the intersection over union of cx, cy, w, h boxes, with broadcasting."""
    top_left = torch.maximum(
        boxes_a[..., :2] - boxes_a[..., 2:] / 2, boxes_b[..., :2] - boxes_b[..., 2:] / 2
    )
    bottom_right = torch.minimum(
        boxes_a[..., :2] + boxes_a[..., 2:] / 2, boxes_b[..., :2] + boxes_b[..., 2:] / 2
    )
    intersection = (bottom_right - top_left).clamp(min=0).prod(-1)
    return intersection / (boxes_a[..., 2:].prod(-1) + boxes_b[..., 2:].prod(-1) - intersection)


def compute_region_loss(logits: Tensor, batch_labels: list[Tensor]) -> Tensor:
    """Return the YOLOv2 loss of the predictions `logits` for the ground truth `batch_labels`.

    Each shape is assigned to the anchor closest to its size, in the cell that contains its center.
    As in YOLOv2, other predictions with an IoU above 0.6 get no objectness loss. They also learn
    the shape's box and class, so that NMS removes them.
    """
    boxes = decode_boxes(logits)
    targets = torch.zeros(*logits.shape[:-1], 5)
    is_assigned = torch.zeros(logits.shape[:-1], dtype=torch.bool)
    has_high_iou = torch.zeros_like(is_assigned)
    for image_index, labels in enumerate(batch_labels):
        if not len(labels):
            continue
        grid_labels = labels * torch.tensor([1, GRID_SIZE, GRID_SIZE, GRID_SIZE, GRID_SIZE])
        max_iou, label_indices = compute_iou(
            boxes[image_index, ..., None, :].detach(), grid_labels[:, 1:]
        ).max(-1)
        anchor_indices = (
            (grid_labels[:, None, 3:] / torch.tensor(ANCHORS)).log().abs().sum(-1).argmin(-1)
        )
        column_indices, row_indices = grid_labels[:, 1:3].long().T
        label_indices[anchor_indices, row_indices, column_indices] = torch.arange(len(grid_labels))
        targets[image_index] = grid_labels[label_indices]
        is_assigned[image_index, anchor_indices, row_indices, column_indices] = True
        has_high_iou[image_index] = max_iou > 0.6
    is_positive = is_assigned | has_high_iou
    objectness_loss = functional.binary_cross_entropy_with_logits(
        logits[..., 4],
        is_assigned.float(),
        weight=(is_assigned | ~has_high_iou).float(),
        reduction="sum",
    )
    class_loss = functional.cross_entropy(
        logits[is_positive][:, 5:], targets[is_positive][:, 0].long()
    )
    box_loss = (1 - compute_iou(boxes[is_positive], targets[is_positive][:, 1:])).mean()
    return objectness_loss / is_assigned.sum() + 2 * class_loss + 5 * box_loss


def train_model(step_count: int) -> ShapeDetector:
    torch.manual_seed(TRAINING_SEED)
    rng = np.random.default_rng(TRAINING_SEED)
    model = ShapeDetector()
    # Nearly every cell is empty, so the objectness bias is initialized to -4.
    model.output.get_parameter("conv.bias").data[4::FIELD_COUNT] = -4
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, step_count, pct_start=0.1)
    for step in range(1, step_count + 1):
        images, batch_labels = draw_batch(rng)
        loss = compute_region_loss(model(images), batch_labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        scheduler.step()
        if step % 100 == 0:
            print(f"step {step}/{step_count}: loss {loss.item():.3f}", flush=True)
    return model


def save_sample(base_path: Path) -> None:
    image, labels = draw_scene(np.random.default_rng(SAMPLE_SEED), 640, 480, shape_count=6)
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    base_path.with_suffix(".jpg").write_bytes(jpeg.tobytes())
    np.savetxt(base_path.with_suffix(".txt"), labels, fmt="%d %.6f %.6f %.6f %.6f")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny detector on synthetic shapes.")
    parser.add_argument("directory", type=Path, help="where to write the model and its sample")
    parser.add_argument("--steps", type=int, default=5500, help=f"batches of {BATCH_SIZE} scenes")
    arguments = parser.parse_args()
    if arguments.steps < 100:
        parser.error(f"--steps must be at least 100, got {arguments.steps}")
    arguments.directory.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    model = train_model(arguments.steps)
    base_path = arguments.directory / "shapes"
    base_path.with_suffix(".cfg").write_text(model.format_cfg())
    base_path.with_suffix(".weights").write_bytes(
        model.serialize_weights(image_count=arguments.steps * BATCH_SIZE)
    )
    base_path.with_suffix(".names").write_text("".join(f"{name}\n" for name in VERTEX_COUNTS))
    save_sample(base_path)


if __name__ == "__main__":
    main()

"""The result types that a Detector returns for one image."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet2trt.errors import CheckError, InputError, MachineError, format_option
from darknet2trt.model.network import Signature

if TYPE_CHECKING:
    import supervision

TOP_CLASS_COUNT = 5

RowIndex = int | np.integer[Any] | slice | Sequence[int] | NDArray[np.integer[Any] | np.bool_]


class DetectionRow(NamedTuple):
    """One row of `Detections`, as yielded by iteration."""

    xyxy: NDArray[np.float32]
    confidence: float
    class_id: int


class _ScoredClasses:
    """The conversions that both result types have."""

    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]

    def get_names(self, names: Sequence[str] | None = None) -> list[str]:
        """Return each row's name from `names`, which is `Detector.names`, or else its class ID.

        Raises:
            InputError: `names` has no entry for one of the class IDs.
        """
        class_ids = self.class_id.tolist()
        if names is None or not len(names):
            return list(map(str, class_ids))
        try:
            return [names[class_id] for class_id in class_ids]
        except LookupError:
            cause = f"names has {len(names)} entries, but the result has class ID {max(class_ids)}"
            raise InputError(cause, "pass the Detector's `names`") from None

    def to_dicts(self, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """Return the rows as `run --json` writes them. See `get_names` for `names`."""
        rows = self._iter_scored_classes(names)
        return [
            {"class_id": class_id, "name": name, "score": score} for class_id, name, score in rows
        ]

    def to_json(self, names: Sequence[str] | None = None) -> str:
        """Return the result of `to_dicts` as a JSON array."""
        return json.dumps(self.to_dicts(names))

    def _iter_scored_classes(self, names: Sequence[str] | None) -> Iterator[tuple[int, str, float]]:
        scores = self.confidence.astype(float).round(6).tolist()
        return zip(self.class_id.tolist(), self.get_names(names), scores, strict=True)


@dataclass(frozen=True, eq=False)
class Detections(_ScoredClasses):
    """The detections in one image, as parallel arrays sorted by descending confidence.

    A box with several classes has a row for each.

    Attributes:
        xyxy: (D, 4). Left, top, right and bottom in the image's pixels, clipped to it.
        confidence: (D,). The scores, from 0 to 1.
        class_id: (D,). Indices into `Detector.names`.
    """

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: RowIndex) -> "Detections":
        """Select rows by mask, slice or indices, as in `detections[detections.class_id == 0]`.

        As in supervision, a single index returns Detections of one row.
        """
        indices = np.atleast_1d(np.arange(len(self))[rows])
        return Detections(self.xyxy[indices], self.confidence[indices], self.class_id[indices])

    def __iter__(self) -> Iterator[DetectionRow]:
        """Yield each row as `(xyxy, confidence, class_id)`."""
        return map(DetectionRow, self.xyxy, self.confidence.tolist(), self.class_id.tolist())

    def best_class(self) -> "Detections":
        """Return one row per box, keeping the class with the highest confidence."""
        boxes = list(map(tuple, self.xyxy.tolist()))
        order = np.argsort(-self.confidence, kind="stable").tolist()
        best_indices = {boxes[index]: index for index in reversed(order)}
        return self[sorted(best_indices.values())]

    def to_dicts(self, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """Return the rows as `run --json` writes them. See `get_names` for `names`."""
        boxes = self.xyxy.astype(float).round(3).tolist()
        rows = zip(self._iter_scored_classes(names), boxes, strict=True)
        return [
            {"class_id": class_id, "name": name, "score": score, "xyxy": box}
            for (class_id, name, score), box in rows
        ]

    def to_supervision(self, names: Sequence[str] | None = None) -> "supervision.Detections":
        """Return a copy for supervision's annotators and zones, and for the trackers package.

        Args:
            names: `Detector.names`, so that labels show names and not numbers.

        Raises:
            MachineError: supervision is not installed.
        """
        try:
            import supervision
        except ImportError:
            fix = "run `pip install supervision`"
            raise MachineError("supervision is not installed", fix) from None
        supervision_detections = supervision.Detections(
            self.xyxy.copy(), confidence=self.confidence.copy(), class_id=self.class_id.copy()
        )
        if names is not None:
            supervision_detections["class_name"] = np.array(names)[self.class_id]
        return supervision_detections


@dataclass(frozen=True, eq=False)
class Classifications(_ScoredClasses):
    """A classifier's top 5 classes for one image, as parallel arrays by descending confidence.

    Attributes:
        confidence: The network's output for each class.
        class_id: Indices into `Detector.names`.
    """

    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.confidence)


Result = Detections | Classifications


def rank_classes(output: NDArray[np.float32], signature: Signature) -> Classifications:
    """Return the top classes of one image's `output`. Raises CheckError if it is not finite."""
    scores = output.ravel()
    if not np.isfinite(scores).all():
        raise create_non_finite_error()
    if signature.parents:
        # Each output is conditional on its parent. The extra 1 is the parent of the roots.
        joint_scores = [*scores.tolist(), 1.0]
        for class_id, parent_id in enumerate(signature.parents):
            joint_scores[class_id] *= joint_scores[parent_id]
        scores = np.array(joint_scores[:-1], np.float32)
        if signature.leaves_only:
            scores[[parent_id for parent_id in signature.parents if parent_id >= 0]] = 0
    top_indices = np.argsort(-scores, kind="stable")[:TOP_CLASS_COUNT]
    return Classifications(scores[top_indices], top_indices.astype(np.int64))


def create_non_finite_error() -> CheckError:
    """Return the error for a network output that contains NaN or infinity."""
    return CheckError(
        "the network's output contains NaN or infinity",
        f"for an FP16 engine, build with {format_option('precision', 'fp32')}; "
        "otherwise the weights have diverged",
    )

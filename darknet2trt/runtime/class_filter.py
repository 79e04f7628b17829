"""Filters detections by class."""

import unicodedata
from collections.abc import Iterable

import numpy as np

from darknet2trt.errors import InputError, format_option, format_option_name, format_suggestion
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Detections, Result


def require_detector(signature: Signature, parameter_name: str) -> None:
    """Raise InputError about the option `parameter_name` if `signature` is a classifier's."""
    if not signature.is_detector:
        option_name = format_option_name(parameter_name)
        raise InputError(
            f"{option_name} requires a detector, but this model is a classifier",
            f"remove {option_name}",
        )


class ClassFilter:
    """Applies a Detector's `classes` and `best_class` options to its results."""

    def __init__(
        self,
        signature: Signature,
        classes: str | int | Iterable[str | int] | None,
        best_class: bool,
    ) -> None:
        if classes is not None or best_class:
            require_detector(signature, "best_class" if classes is None else "classes")
        self._best_class = best_class
        self._is_selected = None
        # Listing a class in `classes` overrides its `dont_show` prefix.
        self.hidden_classes = signature.hidden_classes if classes is None else ()
        if classes is not None:
            self._is_selected = np.zeros(signature.classes, bool)
            if isinstance(classes, str) or not isinstance(classes, Iterable):
                classes = [classes]
            for name_or_id in classes:
                self._is_selected[_resolve_class_ids(name_or_id, signature)] = True

    def apply(self, result: Result) -> Result:
        """Return the selected detections of `result`. Classifications are returned unchanged."""
        if not isinstance(result, Detections):
            return result
        if self._is_selected is not None:
            result = result[self._is_selected[result.class_id]]
        if self.hidden_classes:
            result = result[~np.isin(result.class_id, self.hidden_classes)]
        return result.best_class() if self._best_class else result


def _resolve_class_ids(name_or_id: object, signature: Signature) -> list[int]:
    """Return the matching class IDs. A name takes precedence, as some names are digits."""
    normalized_name = unicodedata.normalize("NFC", str(name_or_id))
    if isinstance(name_or_id, str):
        class_names = [unicodedata.normalize("NFC", name) for name in signature.names]
        if matching_ids := [
            class_id for class_id, name in enumerate(class_names) if name == normalized_name
        ]:
            return matching_ids
    if (
        normalized_name.isdecimal()
        and len(normalized_name) < 10
        and int(normalized_name) < signature.classes
    ):
        return [int(normalized_name)]
    id_range_hint = f"a class ID from 0 to {signature.classes - 1}"
    raise InputError(
        f"{format_option_name('classes')} must list classes of the model, "
        f"got `{normalized_name[:100]}`"
        f"{format_suggestion(normalized_name, signature.names)}",
        f"pass a class name, or {id_range_hint}"
        if signature.names
        else f"pass {id_range_hint}, or the class names with {format_option('names')}",
    )

"""Map a dataset's categories to a model's class ids by name. Ambiguous names are errors."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from darknet2trt.errors import InputError, format_option
from darknet2trt.model.network import Signature

log = logging.getLogger(__name__)

CategoryIdT = TypeVar("CategoryIdT")

# Darknet's coco.names keeps six of Pascal VOC's names. The other two differ only by a space.
_SYNONYMS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def match_classes(
    categories: Mapping[CategoryIdT, str],
    used_categories: Collection[CategoryIdT],
    signature: Signature,
    source_path: Path,
    *,
    skip_unknown: bool,
) -> dict[CategoryIdT, int]:
    """Return the class id of each of `used_categories`, omitting those unknown to the model.

    Raises InputError if a name is ambiguous, if no category matches, or if an unknown name may be a
    misspelling and `skip_unknown` is false.
    """
    class_names = signature.get_class_names()
    class_keys = [normalize_class_name(name) for name in class_names]
    class_id_by_category, unknown_names = {}, []
    for category_id, name in categories.items():
        if category_id not in used_categories:
            continue
        category_key = normalize_class_name(name)
        candidate_ids = [class_id for class_id, key in enumerate(class_keys) if key == category_key]
        candidate_ids = [
            class_id for class_id in candidate_ids if class_names[class_id] == name
        ] or candidate_ids
        if len(candidate_ids) > 1:
            raise InputError(
                f"category `{name}` in {source_path} must match one model class, "
                f"but matches classes {candidate_ids[0]} and {candidate_ids[1]}",
                f"pass unique class names with {format_option('names')}",
            )
        if candidate_ids:
            class_id_by_category[category_id] = candidate_ids[0]
        else:
            unknown_names.append(name)
    if not unknown_names:
        return class_id_by_category
    if not signature.names:
        raise InputError(
            f"the model has no class names to match the categories in {source_path}: "
            f"{format_names(unknown_names)}",
            f"pass the class names, in class id order, with {format_option('names')}",
        )
    covered_classes = find_covered_classes(categories.values(), signature)
    uncovered_names = [
        name for class_id, name in enumerate(class_names) if class_id not in covered_classes
    ]
    # An unknown category may be a different spelling of an uncovered model class.
    if not class_id_by_category or (uncovered_names and not skip_unknown):
        cause = f"{source_path} has categories unknown to the model: {format_names(unknown_names)}"
        fix = f"pass {format_option('names')} with the class names spelled as in the annotations"
        if uncovered_names:
            cause += f"; model classes without a category: {format_names(uncovered_names)}"
        if class_id_by_category:
            fix += f", or {format_option('skip_unknown', True)} if these are different classes"
        raise InputError(cause, fix)
    log.warning("excluding categories unknown to the model: %s", format_names(unknown_names))
    return class_id_by_category


def find_covered_classes(category_names: Iterable[str], signature: Signature) -> set[int]:
    """Return the ids of the model's classes whose names match one of `category_names`."""
    category_keys = set(map(normalize_class_name, category_names))
    return {
        class_id
        for class_id in range(signature.classes)
        if normalize_class_name(signature.get_class_name(class_id)) in category_keys
    }


def normalize_class_name(name: str) -> str:
    """Return the key by which `name` is compared with other class names."""
    normalized_name = re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
    return _SYNONYMS.get(normalized_name, normalized_name)


def format_names(names: Iterable[str], max_count: int = 6) -> str:
    """Return the first `max_count` of `names` in quotes, with the count of the others."""
    quoted_names = [f"`{name}`" for name in names]
    names_text = ", ".join(quoted_names[:max_count])
    omitted_count = len(quoted_names) - max_count
    return f"{names_text} and {omitted_count} more" if omitted_count > 0 else names_text

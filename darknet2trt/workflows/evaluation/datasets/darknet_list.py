"""Index an image list, or a Darknet `.data` file that refers to one."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.media.directory_listing import MediaType, list_media
from darknet2trt.media.image_lists import read_image_list
from darknet2trt.model.data_file import resolve_file, resolve_names_file
from darknet2trt.storage.files import read_text
from darknet2trt.storage.path_resolution import PathFinder
from darknet2trt.workflows.evaluation.datasets.dataset import DatasetIndex, get_images_hint
from darknet2trt.workflows.evaluation.datasets.label_paths import map_label_files, normalize_path
from darknet2trt.workflows.evaluation.datasets.splits import get_split_name, select_split_key

log = logging.getLogger(__name__)


def index_image_list(list_path: Path, image_directory: Path | None) -> DatasetIndex:
    """Index the images in `list_path`. `image_directory` overrides their location."""
    ancestors = normalize_path(list_path).parents[:3]
    if len(ancestors) == 3 and ancestors[1].name.casefold() == "imagesets":
        image_paths = _read_voc_image_set(list_path, ancestors[2], image_directory)
    else:
        image_paths = read_image_list(list_path, image_directory, fix=get_images_hint())
    label_paths = map_label_files(image_paths)
    if not any(label_paths.values()):
        raise InputError(
            f"no image in {list_path} has a label file, "
            f"such as {image_paths[0].with_suffix('.txt')}",
            "put label files next to the images, or in a `labels` directory next to `images`",
        )
    return DatasetIndex(label_paths, list_path.parent, [list_path])


def index_data_file(path: Path, image_directory: Path | None) -> DatasetIndex:
    """Index the image list that the `.data` file `path` refers to."""
    index = index_image_list(resolve_image_list(path), image_directory)
    return replace(index, files=[path, *index.files], names_path=resolve_names_file(path))


def find_data_file_split(path: Path) -> str | None:
    """Return the key of the list to evaluate. CVAT uses its subsets' names, as in `Validation=`."""
    text = read_text(path, "data file", max_megabytes=limits.MAX_LIST_MEGABYTES)
    keys = re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*[^\s#]", "\n".join(text.splitlines()), re.M)
    return select_split_key(keys)


def resolve_image_list(data_file_path: Path) -> Path:
    """Return the validation list of `data_file_path`, or else its test or training list."""
    key = find_data_file_split(data_file_path)
    if not (key and (list_path := resolve_file(key, data_file_path))):
        raise InputError(
            f"{data_file_path} has no `valid=` or `train=` line",
            "add one, or pass the image list itself",
        )
    if get_split_name(key) != "val":
        message = "%s has no `valid=` line, so this evaluates its `%s=` list, %s"
        log.warning(message, data_file_path, key, list_path)
    return list_path


def _read_voc_image_set(list_path: Path, root: Path, image_directory: Path | None) -> list[Path]:
    """Return the images of a list such as `ImageSets/Main/val.txt`, which omits extensions."""
    image_directory = (
        image_directory or PathFinder().find_directory(root, ("JPEGImages",)) or root / "images"
    )
    paths_by_id = {
        image_id: path
        for path in list_media(image_directory).get_paths(MediaType.IMAGE)
        for relative_path in [path.relative_to(image_directory)]
        for image_id in (relative_path.as_posix(), relative_path.with_suffix("").as_posix())
    }
    text = read_text(list_path, "list of images", max_megabytes=limits.MAX_IMAGE_LIST_MEGABYTES)
    image_ids = dict.fromkeys(filter(None, map(str.strip, text.splitlines())))
    if not image_ids.keys() & paths_by_id.keys():
        cause = f"none of the images that {list_path} lists was found in {image_directory}"
        raise InputError(cause, "pass a list that has one image name on each line, as val.txt does")
    log.info("Reading the images of %s from %s", list_path, image_directory)
    return [paths_by_id.get(name, image_directory / f"{name}.jpg") for name in image_ids]

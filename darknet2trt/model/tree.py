"""Class hierarchies, as used by YOLO9000 and its classifier."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.storage.files import read_text


@dataclass(frozen=True)
class Tree:
    """`parents[i]` is the parent of class `i`, which is less than `i`, or -1 for a root."""

    parents: tuple[int, ...]

    @property
    def groups(self) -> list[range]:
        """The ranges of consecutive classes that share a parent. Softmax is applied per range."""
        groups: list[range] = []
        for _, siblings in groupby(self.parents):
            start = groups[-1].stop if groups else 0
            groups.append(range(start, start + len(list(siblings))))
        return groups


def read_tree(path: Path) -> Tree:
    """Parse a tree file, which has one `name parent_index` line per class."""
    text = read_text(path, "tree file", max_megabytes=limits.MAX_LIST_MEGABYTES, errors="replace")
    parents: list[int] = []
    for class_id, line in enumerate(text.rstrip().splitlines()):
        fields = line.split()
        if len(fields) != 2 or not re.fullmatch(r"-1|[0-9]{1,9}", fields[1]):
            raise InputError(
                f"{path}:{class_id + 1}: expected `name parent` in a tree file, got {line[:100]!r}",
                "write `name parent` on each line, with -1 as the parent of a root",
            )
        if int(fields[1]) >= class_id:
            raise InputError(
                f"{path}:{class_id + 1}: the parent index must be less than {class_id}, got "
                f"{fields[1]}",
                "list parents first; class indices start at 0",
            )
        parents.append(int(fields[1]))
    return Tree(tuple(parents))

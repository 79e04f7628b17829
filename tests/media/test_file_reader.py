from itertools import islice

import PIL.Image
import pytest

from darknet2trt import MachineError
from darknet2trt.media import file_reader, prefetch
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.sources import find_sources


@pytest.mark.parametrize("max_prefetch_bytes", [1000, 10**9])
def test_read_files_keeps_order_of_mixed_images(max_prefetch_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(file_reader, "_MAX_CHUNK_BYTES", 5000)
    monkeypatch.setattr(prefetch, "MAX_PREFETCH_BYTES", max_prefetch_bytes)
    paths, expected = [], []
    for index in range(120):
        paths.append(str(path := tmp_path / f"{index}.tif"))
        image = PIL.Image.new("RGB", (8 if index % 13 else 300, 8))
        page_count = {3: 0, 7: 3}.get(index % 17, 1)
        image.save(path, save_all=True, append_images=[image] * (page_count - 1))
        if not page_count:
            path.write_bytes(b"damaged")
        expected += [(str(path), image.width)] * page_count + [(str(path), not page_count)]
    assert [
        (
            event.source.uri,
            event.image.shape[1] if type(event) is DecodedFrame else bool(event.error),
        )
        for event in file_reader.read_files(find_sources(paths))
    ] == expected


def test_read_files_yields_images_that_precede_machine_error(tmp_path, monkeypatch):
    def allocate_image(height, width):
        if width > 8:
            raise MemoryError

    paths = [str(tmp_path / f"{index}.jpg") for index in range(61)]
    for path in paths:
        PIL.Image.new("RGB", (9 if path == paths[-1] else 8, 8)).save(path)
    read_pages = file_reader.read_pages
    monkeypatch.setattr(
        file_reader, "read_pages", lambda path, **_: read_pages(path, allocate_image=allocate_image)
    )
    events = file_reader.read_files(find_sources(paths))
    assert [event.source.uri for event in islice(events, 120)][::2] == paths[:-1]
    with pytest.raises(MachineError):
        next(events)

from concurrent.futures import ThreadPoolExecutor

import pytest

from darknet2trt.runtime import kernel_compiler
from darknet2trt.storage import cache


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    "corrupt_data", [lambda data: b"", lambda data: data[:-9], lambda data: b"x" + data[1:]]
)
def test_cache_recompiles_corrupt_kernels(corrupt_data):
    cubin = kernel_compiler.get_cubin((8, 6))
    (entry_path,) = (cache.get_directory() / "kernels").iterdir()
    entry_path.write_bytes(corrupt_data(entry_path.read_bytes()))
    assert kernel_compiler.get_cubin((8, 6)) == cache.read_entry(entry_path) == cubin


def test_cache_keys_kernels_by_compute_capability():
    assert kernel_compiler.get_cubin((8, 6)) != kernel_compiler.get_cubin((9, 0))


def test_concurrent_writes_leave_one_complete_entry():
    entry_path, payloads = (
        cache.get_entry_path("test"),
        [bytes([byte_value]) * 100_000 for byte_value in range(16)],
    )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda data: cache.write_entry(entry_path, data), payloads))
    assert cache.read_entry(entry_path) in payloads
    assert list(entry_path.parent.iterdir()) == [entry_path]


def test_cache_evicts_oldest_entries():
    for index in range(cache.MAX_ENTRIES_PER_KIND + 5):
        cache.write_entry(cache.get_entry_path("test", index), b"code")
    assert len(list(cache.get_entry_path("test").parent.iterdir())) == cache.MAX_ENTRIES_PER_KIND


def test_unwritable_cache_only_logs_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert kernel_compiler.get_cubin((8, 6)).startswith(b"\x7fELF")
    (record,) = caplog.records
    assert (record.name, record.levelname) == (cache.__name__, "WARNING")
    assert str(tmp_path / "file") in record.getMessage()

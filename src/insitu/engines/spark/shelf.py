"""A partition's rows, kept between passes in files on the executor that read them.

Spark gives each task whichever Python worker is idle, so nothing can wait in a worker's memory; and its own
cache would copy every row to Python again in each pass. Any worker can map a file, the operating system holds
it in memory while there is room, and a kernel touches only the pages that it needs.
"""

import io
import mmap
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from insitu.arrays import Floats
from insitu.summaries.lane import block_rows
from insitu.summaries.request import Block

# Kernels' per-row state is built in memory, one file's worth at a time.
FILE_BYTES = 256 << 20
# Shuffles need the same disk.
FREE_SHARE = 0.1
# A driver that is killed releases nothing. Sweeping up a fit that is merely slow costs it only a read.
ABANDONED_SECONDS = 3_600
# Smaller arrays are stored with the objects that hold them, and larger ones are changed in place.
MAPPED_BYTES = 4_096

PREFIX = "insitu-rows-"


def _roots() -> list[Path]:
    """The executor's own scratch folders, which Spark removes when it ends."""
    return [Path(root) for root in os.environ["SPARK_LOCAL_DIRS"].split(",")]


def put(blocks: Iterable[Floats], scan: str, partition: int, budget: int) -> Path | None:
    """Write the blocks to a new folder; or return None, if they outgrow the budget or the disk."""
    roots, folder, written = _roots(), None, 0
    parent = roots[partition % len(roots)] / (PREFIX + scan)
    with suppress(OSError):
        _sweep(parent.parent)
        parent.mkdir(0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=parent))
    for block in blocks:
        if folder is None:
            continue
        if written + block.nbytes > budget or not _append(folder / f"{written // FILE_BYTES:06}.rows", block):
            shutil.rmtree(folder, ignore_errors=True)
            folder = None
        written += block.nbytes
    return folder


def _append(path: Path, block: Floats) -> bool:
    try:
        disk = shutil.disk_usage(path.parent)
        if disk.free < min(FREE_SHARE * disk.total, 10 << 30):
            return False
        with path.open("ab") as file:
            file.write(block.data)
    except OSError:
        return False
    return True


def _sweep(root: Path) -> None:
    for folder in root.glob(PREFIX + "*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(folder)


def release(scan: str) -> None:
    for root in _roots():
        shutil.rmtree(root / (PREFIX + scan), ignore_errors=True)


def files_in(folder: Path) -> list[Path]:
    """Raises `OSError` where the folder is on another machine, or gone."""
    os.utime(folder.parent)
    return sorted(path for path in folder.iterdir() if path.suffix == ".rows")


@contextmanager
def blocks_in(path: Path, width: int) -> Iterator[list[Block]]:
    """A file's blocks, with what the last pass left in their `scratch`, and keeping what this one leaves."""
    values, step = np.memmap(path, float, "c").view(np.ndarray), block_rows(width) * width
    blocks = [Block(values[start : start + step].reshape(width, -1)) for start in range(0, len(values), step)]
    state = _State(path)
    for block, scratch in zip(blocks, state.take(), strict=False):
        block.scratch = scratch
    yield blocks
    with suppress(OSError):
        state.put(blocks)


class _State:
    """Per-row state: a small index of objects, and a file of their arrays.

    A task takes the index away and puts a new one back only when it has succeeded. So an attempt that dies
    half way, or a speculative twin, leaves or finds no state, and kernels then start afresh. Only this
    executor writes to the folder, so what is unpickled is its own.
    """

    def __init__(self, rows: Path) -> None:
        self.index, self.own = rows.with_suffix(".state"), rows.with_suffix(f".{os.urandom(8).hex()}")
        self.arrays = self.own.with_name(self.own.name + ".arrays")
        self.mapped: Any = np.empty(0, np.uint8)

    def take(self) -> list[dict[str, Any]]:
        try:
            self.index.rename(self.own)
        except FileNotFoundError:
            return []
        self.arrays, spans, objects = pickle.loads(self.own.read_bytes())
        self.own.unlink()
        if spans:
            with self.arrays.open("r+b") as file:
                self.mapped = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        buffers = [self.mapped[start : start + size] for start, size in spans]
        scratches: list[dict[str, Any]] = pickle.loads(objects, buffers=buffers)
        return scratches

    def put(self, blocks: list[Block]) -> None:
        scratches = [block.scratch for block in blocks]
        if not any(scratches):
            return
        large: list[Any] = []

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= MAPPED_BYTES:
                large.append(np.frombuffer(buffer.raw(), np.uint8))
            return buffer.raw().nbytes < MAPPED_BYTES

        _Packer(objects := io.BytesIO(), blocks, is_inline).dump(scratches)
        if len(self.mapped) > 2 * sum(map(len, large)):
            self.arrays.unlink()  # it is mostly arrays that have been replaced
            self.mapped = np.empty(0, np.uint8)
        spans, base = [], self.mapped.ctypes.data
        with self.arrays.open("ab") as file:
            for array in large:
                start = array.ctypes.data - base
                if not 0 <= start < len(self.mapped):
                    file.write(bytes(-file.tell() % 64))
                    start = file.tell()
                    file.write(array)
                spans.append((start, len(array)))
        self.own.write_bytes(pickle.dumps((self.arrays, spans, objects.getvalue())))
        self.own.replace(self.index)


class _Packer(pickle.Pickler):
    """A block's values lie at another address in each pass, so what refers to them comes back as None."""

    def __init__(self, file: io.BytesIO, blocks: list[Block], is_inline: Callable[[Any], bool]) -> None:
        super().__init__(file, 5, buffer_callback=is_inline)
        self.values = {id(block.values) for block in blocks}

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Block):
            self.values.add(id(item.values))
            return Block, (item.values.view(), item.scratch)
        return (_nothing, ()) if id(item) in self.values else NotImplemented


def _nothing() -> None:
    return None

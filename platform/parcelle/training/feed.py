"""Gives a worker the features of each of the sampler's steps, on its device.

An atlas that fits is *resident*: it is delivered once, and each step picks its rows. A larger one is *streamed*:
one thread fetches the sampler's next window, and another gathers the next batches.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle, tee

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from parcelle.core.parallel import in_background
from parcelle.graph.batch import to_device
from parcelle.training.devices import device_memory
from parcelle.training.features import FeatureCache, Read, Reader, Records, take_into
from parcelle.training.sampler import Sampler

_SHARE_OF_GPU = 0.3
"""The part of a GPU's memory that resident features may take."""
_BATCHES_AHEAD = 2

WindowKey = tuple[str, int]
"""An atlas, and the sampler's number for one of its windows."""


@dataclass(frozen=True)
class Window:
    """The records that one worker needs of a window."""

    key: WindowKey
    rows: np.ndarray
    """In ascending order."""
    places: np.ndarray
    """Where each of `rows` is in `records`."""
    records: Records

    def find(self, rows: np.ndarray) -> np.ndarray:
        return self.places[np.searchsorted(self.rows, rows)]


class Buffer:
    """Host memory that is used for one batch after another. For a GPU it is pinned, so that copies do not block."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._device, self._memory = (
            device,
            torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda"),
        )
        self._sent = torch.cuda.Event() if device.type == "cuda" else None

    def reserve(self, scans: int, size: int) -> Records:
        """Room for records, once the device has those that were there."""
        if self._sent:
            self._sent.synchronize()
        self._batch = self._memory[: scans * size].view(scans, size)
        return self._batch.numpy()

    def send(self) -> Tensor:
        records = self._batch.to(self._device, non_blocking=True)
        if self._sent:
            self._sent.record()
        return records


@dataclass(frozen=True)
class Feed:
    sampler: Sampler
    caches: Mapping[str, FeatureCache]
    always_stream: bool = False

    def stream(
        self, reader: Reader, device: torch.device, start: int
    ) -> Generator[dict[str, Tensor], None, None]:
        """The reader's worker's features for each step from `start` on. Each is valid until the next is asked for."""
        with ExitStack() as opened:
            resident = {
                atlas: _resident(reader, atlas, device, opened)
                for atlas in self._fitting(_room(reader, device))
            }
            if streamed := self.caches.keys() - resident.keys():
                size = math.ceil(self.sampler.batch_size / reader.workers) * max(
                    self.caches[atlas].record.itemsize for atlas in streamed
                )
                buffers = [Buffer(size, device) for _ in range(_BATCHES_AHEAD + 1)]
                filled = in_background(self._batches(reader, start, streamed, buffers), _BATCHES_AHEAD)
                opened.callback(filled.close)
            for step in self.sampler.steps(start):
                if step.atlas in resident:
                    records = resident[step.atlas](step.rows[step.places(reader.workers)[reader.rank]])
                else:
                    records = next(filled).send()
                yield split_records(records, self.caches[step.atlas].record)

    def _fitting(self, room: float) -> list[str]:
        """The atlases to keep resident, the smallest first. One with a single window always is."""
        fitting = []
        for atlas in sorted(self.caches, key=lambda atlas: (self.caches[atlas].size, atlas)):
            room -= self.caches[atlas].size
            if self.sampler.pools[atlas].windows == 1 or (room >= 0 and not self.always_stream):
                fitting.append(atlas)
        return fitting

    def _batches(
        self, reader: Reader, start: int, atlases: Collection[str], buffers: list[Buffer]
    ) -> Iterator[Buffer]:
        """Fill the buffers in turn with the steps on `atlases`. A window is dropped once the steps have passed it."""
        held, free = dict[WindowKey, Window](), cycle(buffers)
        with closing(in_background(self._windows(reader, start, atlases), 1)) as windows:
            for step in (step for step in self.sampler.steps(start) if step.atlas in atlases):
                needed = {(step.atlas, number) for number in np.unique(step.windows).tolist()}
                held = {key: each for key, each in held.items() if key in needed or key[0] != step.atlas}
                while not held.keys() >= needed:
                    window = next(windows)
                    held[window.key] = window
                places, buffer = step.places(reader.workers)[reader.rank], next(free)
                rows, batch = (
                    step.rows[places],
                    buffer.reserve(len(places), self.caches[step.atlas].record.itemsize),
                )
                for key in needed:
                    if (here := step.windows[places] == key[1]).all():
                        take_into(batch, held[key].records, held[key].find(rows))
                    else:
                        batch[here] = held[key].records[held[key].find(rows[here])]
                yield buffer

    def _windows(self, reader: Reader, start: int, atlases: Collection[str]) -> Iterator[Window]:
        plan, ahead = tee(self._plan(start, reader.workers, atlases))
        shares = reader.shares(read for _, reads in ahead for read in reads)
        for key, reads in plan:
            own = [read.rows[reader.rank] for read in reads]
            rows, filled = np.concatenate(own), 0
            records = np.empty((len(rows), self.caches[key[0]].record.itemsize), np.uint8)
            for some in own:
                records[filled : filled + len(some)] = next(shares)
                filled += len(some)
            yield Window(key, np.sort(rows), np.argsort(rows), records)

    def _plan(
        self, start: int, workers: int, atlases: Collection[str]
    ) -> Iterator[tuple[WindowKey, list[Read]]]:
        """The windows in the order in which steps first need them, each with its files. All workers agree on this."""
        for steps in self.sampler.stretches(start):
            wanted = defaultdict[WindowKey, list[np.ndarray]](list)
            for step in (step for step in steps if step.atlas in atlases):
                places = step.places(workers)
                for number in np.unique(step.windows).tolist():
                    wanted[step.atlas, number].append(np.where(step.windows == number, step.rows, -1)[places])
            files = {atlas: self.caches[atlas].layout.file for atlas in atlases}
            for (atlas, number), parts in wanted.items():
                rows, file = (
                    [np.unique(each[each >= 0]) for each in np.concatenate(parts, axis=1)],
                    files[atlas],
                )
                used = np.unique(file[np.concatenate(rows)]).tolist()
                yield (
                    (atlas, number),
                    [Read(atlas, at, [own[file[own] == at] for own in rows]) for at in used],
                )


def _room(reader: Reader, device: torch.device) -> float:
    """The bytes that can be resident for every worker, since all must stream the same atlases."""
    room = reader.room() if device.type == "cpu" else _SHARE_OF_GPU * device_memory(device)
    if reader.workers == 1:
        return room
    dist.all_reduce(least := torch.tensor(int(room), device=device), dist.ReduceOp.MIN)
    return int(least)


def _resident(
    reader: Reader, atlas: str, device: torch.device, opened: ExitStack
) -> Callable[[np.ndarray], Tensor]:
    if device.type != "cpu":
        return deliver(reader, atlas, device)
    gather = reader.resident(atlas, opened)
    return lambda rows: torch.from_numpy(gather(rows))


def deliver(reader: Reader, atlas: str, device: torch.device) -> Callable[[np.ndarray], Tensor]:
    """Copy an atlas's records to the device, a file at a time. Returns what picks rows from them there."""
    cache = reader.caches[atlas]
    records = torch.empty(cache.layout.rows, cache.record.itemsize, dtype=torch.uint8, device=device)
    for number, some in enumerate(reader.files(atlas)):
        records[to_device(cache.layout.rows_in(number), device)] = torch.tensor(some, device=device)
    return lambda rows: records.index_select(0, to_device(rows, device))


def split_records(records: Tensor, record: np.dtype) -> dict[str, Tensor]:
    """[B, bytes] -> a [B, ...] view for each feature."""
    features = {}
    for name, (field, offset, *_) in (record.fields or {}).items():
        values = records[:, offset : offset + field.itemsize].view(getattr(torch, field.base.name))
        features[name] = values.view(len(records), *field.shape)
    return features

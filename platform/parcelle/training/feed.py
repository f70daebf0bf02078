"""The sampler's windows, read from the feature caches and cut into steps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from parcelle.core.parallel import read_ahead
from parcelle.training.features import FeatureCache
from parcelle.training.sampler import Sampler

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Share:
    """The rows that one worker needs of one window, in ascending order, and their features."""

    atlas: str
    window: int
    rows: np.ndarray
    features: Arrays


@dataclass(frozen=True)
class Read:
    """One window, which is read once for all workers."""

    atlas: str
    window: int
    cache: FeatureCache
    rows: list[np.ndarray]
    """Each worker's."""

    def shares(self) -> Iterator[Share]:
        needed = np.unique(np.concatenate(self.rows))
        features = self.cache.read(needed)
        for rows in self.rows:
            places = slice(None) if len(rows) == len(needed) else np.searchsorted(needed, rows)
            yield Share(
                self.atlas, self.window, rows, {name: each[places] for name, each in features.items()}
            )


@dataclass(frozen=True)
class Feed:
    sampler: Sampler
    caches: Mapping[str, FeatureCache]

    def reads(self, start: int, workers: int = 1) -> Iterator[Read]:
        """The windows of the steps from `start` on, in the order in which they are first needed."""
        whole = {atlas for atlas, pool in self.sampler.pools.items() if pool.windows == 1}
        for atlas in sorted(whole):
            yield Read(atlas, 0, self.caches[atlas], [np.arange(self.caches[atlas].layout.rows)] * workers)
        for steps in self.sampler.stretches(start) if whole != set(self.caches) else ():
            wanted = defaultdict[tuple[str, int], list[np.ndarray]](list)
            for step in (step for step in steps if step.atlas not in whole):
                places = step.places(workers)
                for window in np.unique(step.windows).tolist():
                    wanted[step.atlas, window].append(np.where(step.windows == window, step.rows, -1)[places])
            for (atlas, window), parts in wanted.items():
                rows = [np.unique(each[each >= 0]) for each in np.concatenate(parts, axis=1)]
                yield Read(atlas, window, self.caches[atlas], rows)

    def steps(self, shares: Iterator[Share], start: int, rank: int = 0, workers: int = 1) -> Iterator[Arrays]:
        """A worker's features for each step, from its shares of `reads`. A window is dropped once it is passed."""
        held = defaultdict[str, dict[int, Share]](dict)
        for step in self.sampler.steps(start):
            windows = np.unique(step.windows).tolist()
            held[step.atlas] = {
                window: each for window, each in held[step.atlas].items() if window in windows
            }
            while not held[step.atlas].keys() >= set(windows):
                share = next(shares)
                held[share.atlas][share.window] = share
            places, features = step.places(workers)[rank], Arrays()
            for window, share in held[step.atlas].items():
                here = step.windows[places] == window
                within = np.searchsorted(share.rows, step.rows[places[here]])
                for name, array in share.features.items():
                    if name not in features:
                        features[name] = np.empty((len(places), *array.shape[1:]), array.dtype)
                    features[name][here] = array[within]
            yield features

    def stream(self, start: int) -> Iterator[Arrays]:
        """Every step's features, for a lone worker that reads for itself, a window ahead."""
        return self.steps(read_ahead(lambda read: next(read.shares()), self.reads(start)), start)

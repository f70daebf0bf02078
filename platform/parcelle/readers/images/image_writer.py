"""Cut the images that a corpus does not have yet, and store their series."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.cache import Cache, Entry
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import Executor, Work
from parcelle.core.progress import with_progress
from parcelle.corpus.additions import Addition
from parcelle.readers.choosing import one_for_each_scan
from parcelle.readers.corpus_writer import AtlasPlan, set_repetition_times, write_shards
from parcelle.readers.entries import Problems, Reading
from parcelle.readers.images.cuts import Cut, Images
from parcelle.readers.images.denoising import read_denoising
from parcelle.readers.images.regional_series import regional_series
from parcelle.readers.images.runs import Bold
from parcelle.readers.layout import Layout
from parcelle.readers.pipelines.fmriprep import motion
from parcelle.readers.sheet import Labels, Sheet
from parcelle.readers.survey import Survey

logger = logging.getLogger(__name__)

_SCANS_PER_IMAGE = 100
"""Cutting an image is at least as much work as reading this many series."""


class ImageWriter:
    """An image's series wait in PARCELLE_HOME until the corpus has them, so an ingest that stops loses little."""

    def __init__(
        self, images: Images, addition: Addition, problems: Problems, skip_invalid: bool, executor: Executor
    ) -> None:
        self._cuts, self._strategy, self._addition = images.cuts, images.strategy, addition
        self._problems, self._skip_invalid, self._executor = problems, skip_invalid, executor
        spellings = {name.casefold(): name for name in addition.atlases}
        for cut in self._cuts:
            cut.entry.atlas = spellings.get(cut.atlas.name.casefold(), cut.atlas.name)
        before = pd.DataFrame() if addition.before is None else addition.before.index
        self._stored = before.reindex(
            columns=["cohort", "_image", "scan", "acquisition", "block", "trial_type"]
        )
        known = self._stored[self._stored["_image"].isin([cut.key for cut in self._cuts])]
        damaged = [key for rows in addition.damaged(list(known["scan"])) for key in rows["_image"]]
        self._stored = known[~known["_image"].isin(damaged)]
        done = set(zip(self._stored["cohort"], self._stored["_image"], strict=True))
        self._new = [cut for cut in self._cuts if (cut.entry.cohort, cut.key) not in done]
        self._volumes: dict[Cut, int] = {}

    def check(self) -> None:
        """Find what is wrong with any run before the long work starts, and note each one's motion."""
        self._refuse_other_regions()
        images, strategy = self._by_image(self._new), self._strategy
        for cuts, facts in self._each_image("Checking", 1, images, lambda bold, _: _facts(bold, strategy)):
            self._volumes |= dict.fromkeys(cuts, facts["volumes"])
            for cut in cuts:
                cut.entry.sidecar |= facts
        if not (self._skip_invalid and self._sound(self._cuts)):
            self._problems.settle(go_on=False)
        one_for_each_scan([self._survey(cut) for cut in self._sound(self._cuts)])

    def store(self, described: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, dict[str, Atlas]]:
        """As `store_scans`."""
        entries = [cut.entry for cut in self._cuts]
        set_repetition_times(entries, described, reading)
        surveys, atlases = defaultdict(list), dict(self._addition.atlases)
        self._cut([cut for cut in self._new if _waiting(cut).read() is None])
        for cuts in self._by_image(self._new):
            for cut in cuts:
                name, labels = cut.entry.atlas or "", cut.atlas.labels
                cut.entry.source = _WaitingSheet(_waiting(cut), labels)
                atlases.setdefault(name, Atlas(name, len(labels), labels))
                surveys[name].append(self._survey(cut))
        plans = [AtlasPlan(Layout(atlases[name], 0, 0, 0.0), members) for name, members in surveys.items()]
        places = {id(entry): place for place, entry in enumerate(entries)}
        added = write_shards(
            plans, places, self._addition, reading, self._problems, self._skip_invalid, self._executor
        )
        # An image that was saved again has a new key and the same series, and keeps the key that is stored.
        again = added.reindex(columns=["_entry", "_shard"]).query("_shard.isna()")["_entry"]
        described.loc[again, "_image"] = None
        keys = pd.DataFrame([(cut.entry.cohort, cut.key) for cut in self._cuts], columns=["cohort", "_image"])
        done = self._stored.astype(object).merge(keys.astype(object).reset_index(names="_entry"))
        scans = pd.concat([added, done.drop(columns=list(keys))], ignore_index=True).astype({"_entry": int})
        self._problems.settle(go_on=self._skip_invalid and len(scans) > 0)
        return scans, atlases

    def clear(self) -> None:
        """Remove the waiting series, once the corpus has them."""
        for cut in self._cuts:
            _waiting(cut).file.remove()

    def _refuse_other_regions(self) -> None:
        for name, atlas in {cut.entry.atlas: cut.atlas for cut in self._cuts}.items():
            if stored := self._addition.atlases.get(name or ""):
                stored.order_of(
                    replace(stored, regions=len(atlas.labels), labels=atlas.labels, geometry=atlas.geometry)
                )

    def _cut(self, lacking: Sequence[Cut]) -> None:
        """Series are a thousandth of their image, so workers hand them back, and need not see the home."""
        atlases, strategy = {cut.atlas.name: cut.atlas for cut in lacking}, self._strategy

        def work(bold: Bold, names: list[str]) -> list[np.ndarray]:
            return regional_series(bold, [atlases[name] for name in names], strategy)

        for cuts, found in self._each_image("Reading", _SCANS_PER_IMAGE, self._by_image(lacking), work):
            for cut, series in zip(cuts, found, strict=True):
                _waiting(cut).write(series)

    def _by_image(self, cuts: Sequence[Cut]) -> list[list[Cut]]:
        images = defaultdict(list)
        for cut in self._sound(cuts):
            images[cut.bold].append(cut)
        return list(images.values())

    def _each_image(
        self, verb: str, cost: int, images: Sequence[list[Cut]], work: Callable[[Bold, list[str]], Any]
    ) -> Iterator[tuple[list[Cut], Any]]:
        """Do the work on each image and its atlases' names, and yield those for which it succeeds, with the result."""

        def attempt(item: tuple[Bold, list[str]]) -> Any:
            try:
                return work(*item)
            except ParcelleError as error:
                return ParcelleError(str(error))

        items = [(cuts[0].bold, [cut.atlas.name for cut in cuts]) for cuts in images]
        results = self._executor.map(
            attempt, items, Work(f"{verb} images", cost * len(items), lambda item: _files(item[0]))
        )
        for cuts, result in with_progress(zip(images, results, strict=True), verb, len(images), "images"):
            if isinstance(result, ParcelleError):
                self._problems.add(cuts[0].entry.name, result)
            else:
                yield cuts, result

    def _sound(self, cuts: Sequence[Cut]) -> list[Cut]:
        return [cut for cut in cuts if cut.entry.name not in self._problems.reasons]

    def _survey(self, cut: Cut) -> Survey:
        shape = self._volumes.get(cut, 0), len(cut.atlas.labels)
        return Survey(cut.entry, shape, (0, 0), None, matrix=False, settled=True)


def _files(bold: Bold) -> list[Path]:
    return [file for file in (bold.path, bold.confounds, bold.mask) if file]


def _facts(bold: Bold, strategy: str) -> dict[str, Any]:
    facts = {"volumes": len(read_denoising(bold, strategy).regressors), "motion": motion(bold.confounds)}
    return {name: value for name, value in facts.items() if not isnan(value)}


def _waiting(cut: Cut) -> Entry:
    return Cache.of("images").entry(cut.key)


@dataclass(frozen=True)
class _WaitingSheet:
    entry: Entry
    labels: tuple[str, ...]

    def __fspath__(self) -> str:
        return self.entry.file.uri

    def __call__(self) -> Sheet:
        return Sheet(self.entry.read(), columns=Labels(self.labels, positional=False), oriented=True)

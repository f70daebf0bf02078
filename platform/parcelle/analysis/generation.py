"""A corpus of generated scans: what is asked for, whether it gives people away, and its files."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from parcelle.analysis.audit import class_membership, generator_membership, trace_generated
from parcelle.analysis.autoencoder import Autoencoder, require_autoencoder
from parcelle.analysis.conditioning import Condition, usefulness
from parcelle.analysis.generator import Generator, generator_atlases, no_generator
from parcelle.analysis.profiles import LeftOut
from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.storage import Location
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Source
from parcelle.corpus.shards import write_shard
from parcelle.corpus.store import commit_corpus
from parcelle.model import Model
from parcelle.privacy.membership import LIMIT, worst_test
from parcelle.privacy.stored_parts import Split, split_of

MAX_COUNT = 1_000_000
WALK_DEVIATIONS = 2.5

Line = tuple[Sequence[float], Sequence[float]]


def require_within(option: str, value: int, least: int = 0, most: int = 2**31) -> None:
    if not least <= value <= most:
        raise ParcelleError(f"{option} must be from {least} to {most:,}, but it is {value}.")


@dataclass(frozen=True)
class Generation:
    generator: Generator
    count: int
    seed: int
    ends: tuple[np.ndarray, np.ndarray] | None
    """The ends of a line of latents to follow. Without them, latents are drawn at random."""
    at_hand: Sequence[Source] = ()
    """Corpora that may be the model's training corpora, in a new place."""
    condition: Condition | None = None

    @classmethod
    def plan(
        cls,
        bundle: Model,
        count: int,
        seed: int,
        atlas: str | None,
        walk: int | None,
        line: Line | None,
        at_hand: Sequence[Source],
    ) -> "Generation":
        require_within("--count", count, 1, MAX_COUNT)
        require_within("--seed", seed)
        generator = _generator(bundle, atlas)
        return cls(generator, count, seed, _ends(generator, count, walk, line), at_hand)

    def conditioned(
        self, column: str | None, classes: Sequence[str], anonymous: bool, detail: bool
    ) -> "Generation":
        """This plan, with its scans shared evenly among the `classes` of a `column`, if one is named."""
        if column is None:
            if classes or detail:
                raise ParcelleError("--classes and --detail need --condition COLUMN.")
            return self
        if self.ends is not None:
            raise ParcelleError("--walk and --line set the latents themselves, so they take no --condition.")
        if detail and anonymous:
            raise ParcelleError(
                "--detail copies each class's mean matrix, which gives its people away.",
                "Add --as-patient-data.",
            )
        if not (split := self._split()):
            raise ParcelleError(
                "--condition learns the classes from the model's training scans, which are not where they "
                "were, or which the model keeps no record of.",
                "Name their corpora with --data, or pretrain on your own scans.",
            )
        return replace(
            self, condition=Condition.fit(self.generator, split, column, classes, anonymous, detail)
        )

    def _split(self) -> Split | None:
        return split_of(self.generator.model.bundle, self.at_hand)

    def blocks(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Latents and matrices and, with a condition, their classes."""
        if self.condition:
            return self.condition.sample(self.count, self.seed)
        if self.ends is None:
            return self.generator.sample(self.count, self.seed)
        return self.generator.walk(*self.ends, self.count)

    def require_anonymous(self) -> None:
        """Refuse unless the generator, each class and these very scans pass the membership test.

        Testing these scans alone would not do, since many small corpora add up to a large one.
        """
        test = worst_test(generator_membership(self.generator, self.at_hand))
        if not test and self.condition:
            test = worst_test(class_membership(self.condition))
        if not test and (split := self._split()):
            test = worst_test(trace_generated(self.generator.model, self.blocks(), split))
        if test:
            raise ParcelleError(
                "These scans would be patient data: they must pass a membership test, with an AUC of "
                f"{LIMIT} at most ({test}).",
                "To write them for those who may hold the training scans, add --as-patient-data. To share "
                "freely, pretrain on more people, or with fewer autoencoder.latents or autoencoder.regions.",
            )

    def write(self, location: Location, as_patient_data: bool) -> None:
        coarse, tables = self.generator.model.coarse_atlas, []
        for latents, matrices, *labels in self.blocks():
            size, triangles = len(latents), pack(matrices).astype(np.float32)
            present = np.ones((size, coarse.regions), bool)
            stored = write_shard(
                location, [Connectomes(coarse, triangles, present, [None] * size, np.full(size, np.nan))]
            )
            if self.condition:
                stored[self.condition.column] = labels[0]
            tables.append(stored.join(pd.DataFrame(latents).rename(columns=lambda at: f"latent{at + 1}")))
        index = pd.concat(tables, ignore_index=True)
        subjects = [f"synthetic-{number + 1:05d}" for number in range(self.count)]
        index = index.assign(
            subject=subjects,
            acquisition=subjects,
            scan=[f"{subject}_{coarse.name}" for subject in subjects],
            # Another seed or model gives other people, so the cohort is named for what it holds.
            cohort=f"generated-{hashlib.sha256(''.join(index['_digest']).encode()).hexdigest()[:8]}",
        )
        notes: dict[str, object] = {"seed": self.seed}
        if self.ends is not None:
            index["position"], notes = (
                np.linspace(0, 1, self.count),
                {"line": [end.tolist() for end in self.ends]},
            )
        if self.condition:
            notes |= {"condition": self.condition.column, "usefulness": self._usefulness(self.condition)}
        commit_corpus(
            location, index, [coarse], synthetic=True, notes=notes | {"patient_data": as_patient_data}
        )

    def _usefulness(self, condition: Condition) -> dict[str, float] | str:
        """The scores of a classifier that is trained on these scans, or the reason why there are none."""
        try:
            return usefulness(condition, self.blocks(), self.seed)
        except LeftOut as reason:
            return str(reason)


def _generator(bundle: Model, atlas: str | None) -> Generator:
    require_autoencoder(bundle)
    known = generator_atlases(bundle)
    if not known:
        raise ParcelleError(no_generator(bundle))
    if atlas is None and len(known) > 1:
        raise ParcelleError(
            f"The model can generate on several atlases, so give --atlas: {', '.join(known)}."
        )
    if atlas is not None and atlas not in known:
        raise ParcelleError(f"--atlas: the model cannot generate on {atlas}.", suggest(atlas, known))
    return Generator.of(Autoencoder(bundle, atlas or known[0]))


def _ends(
    generator: Generator, count: int, walk: int | None, line: Line | None
) -> tuple[np.ndarray, np.ndarray] | None:
    latents = len(generator.centre)
    if walk is None and line is None:
        return None
    if walk is not None and line is not None:
        raise ParcelleError("--walk and --line each set a line to follow.", "Give one of them.")
    if count < 2:
        raise ParcelleError("A line has two ends, so --count must be 2 or more.")
    if walk is not None:
        if not 1 <= walk <= latents:
            raise ParcelleError(f"--walk is a principal component, from 1 to {latents}, but it is {walk}.")
        reach = WALK_DEVIATIONS * generator.component(walk)
        return generator.centre - reach, generator.centre + reach
    start, end = (np.asarray(each, dtype=float) for each in line or ())
    if any(each.shape != (latents,) or not (np.abs(each) < 1e6).all() for each in (start, end)):
        raise ParcelleError(
            f"Each end of --line must be {latents} numbers, as `parcelle embed` gives for a scan."
        )
    return start, end

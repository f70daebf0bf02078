"""Every section of `parcelle analyze`, or the reason why it is left out."""

import json
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from parcelle.analysis.audit import generator_membership
from parcelle.analysis.autoencoder import Autoencoder
from parcelle.analysis.columns import Columns
from parcelle.analysis.generation import require_within
from parcelle.analysis.generator import Generator, generator_atlases, no_generator
from parcelle.analysis.latent_space import latent_map, reduced_rank
from parcelle.analysis.phenotypes import Relation, relate
from parcelle.analysis.profiles import LeftOut, profile, reconstruction
from parcelle.analysis.realism import realism
from parcelle.analysis.tasks import Reconfiguration, associations, decode_tasks, reconfiguration
from parcelle.corpus.columns import answers
from parcelle.corpus.selection import Selection
from parcelle.people.groups import with_groups
from parcelle.privacy.membership import Membership

PHENOTYPE = "phenotype "
"""With a column's name, a key of `left_out`."""
Section = TypeVar("Section")

logger = logging.getLogger(__name__)


class Analysis:
    """A section that is left out is None, and `left_out` has the reason."""

    def __init__(self, name: str, model: Autoencoder, scans: Selection, columns: Columns, seed: int) -> None:
        require_within("--seed", seed)
        scans.require_measured("score reconstructions against")
        logger.info("Analysing %d %sscans on %s.", len(scans), "synthetic " * scans.synthetic, model.atlas)
        self.name, self.model, self.columns = name.rstrip("/").rpartition("/")[2], model, columns
        self.seen = model.bundle.recognition(scans).scanned()[0]
        """Those of the people whom the model has met. None is unknown, and then all count as unseen."""
        self.synthetic = scans.synthetic or model.bundle.synthetic
        self.left_out: dict[str, str] = {}
        families = {columns.family: answers(scans.scans[columns.family]).dropna()} if columns.family else None
        scans = with_groups(scans, families)
        self.profiles = profiles = profile(
            model, scans, ~scans.scans["person"].isin(self.seen or ()).to_numpy(), seed
        )
        self.tasks = columns.tasks(profiles.scans)
        self.reconstruction = self._attempt("reconstruction", lambda: reconstruction(profiles))
        self.phenotypes = self._attempt("phenotypes", lambda: self._phenotypes(seed))
        self.latent_map = self._attempt("latent_map", lambda: latent_map(profiles))
        self.reduced_rank = self._attempt("reduced_rank", lambda: reduced_rank(profiles, seed))
        self.decoding = self._attempt("task_decoding", lambda: decode_tasks(profiles, self.tasks, seed))
        self.reconfiguration = self._attempt("dispersion", self._reconfiguration)
        self.behaviour = self._attempt("behaviour", self._behaviour)
        self.realism = self._attempt("generation", lambda: realism(self._generator(), profiles, seed))
        self.privacy = self._attempt("privacy", lambda: self._privacy(scans))

    def metrics(self) -> dict[str, Any]:
        people, plane, ranks = self.profiles.scans["person"], self.latent_map, self.reduced_rank
        found = {
            "model": self.name,
            "atlas": self.model.atlas,
            "regions": self.model.coarse_atlas.regions,
            "latents": self.profiles.latents.shape[1],
            "synthetic": self.synthetic,
            "scans": len(people),
            "people": people.nunique(),
            "unrelated_groups": self.profiles.scans["_related"].nunique(),
            "people_seen": "unknown" if self.seen is None else len(self.seen),
            "reconstruction": self.reconstruction,
            "phenotypes": self.phenotypes and {each.column: each.to_json() for each in self.phenotypes},
            "latent_map": plane
            and {"explained": plane.explained, "correlations": plane.correlations.to_dict()},
            "reduced_rank": ranks and {"rank": ranks.rank, "r2": ranks.scores["test"][ranks.rank - 1]},
            "task_decoding": self.decoding,
            "dispersion": self.reconfiguration
            and self.reconfiguration.by_task.groupby("task").mean().to_dict(),
            "behaviour": None if self.behaviour is None else self.behaviour.to_dict("records"),
            "generation": self.realism and self.realism.scores,
            "privacy": [test.to_json() for test in self.privacy or ()] or None,
            "left_out": self.left_out,
        }
        # By way of text, which makes NumPy's numbers Python's, and NaN null.
        text = json.dumps(
            {key: each for key, each in found.items() if each is not None}, default=lambda v: v.tolist()
        )
        return json.loads(text, parse_constant=lambda _: None)

    def _attempt(self, name: str, section: Callable[[], Section]) -> Section | None:
        try:
            return section()
        except LeftOut as reason:
            self.left_out[name] = str(reason)
            return None

    def _phenotypes(self, seed: int) -> list[Relation]:
        """One that cannot be predicted is left out by itself."""
        columns = self.columns
        if not columns.phenotypes:
            raise LeftOut("It needs a column such as diagnosis or age. Name yours with --phenotypes.")
        attempts = (
            self._attempt(PHENOTYPE + name, partial(relate, self.profiles, name, columns.covariates, seed))
            for name in columns.phenotypes
        )
        return [relation for relation in attempts if relation]

    def _reconfiguration(self) -> Reconfiguration:
        profiles = self.profiles
        components = self.latent_map.scores if self.latent_map else pd.DataFrame(index=profiles.scans.index)
        return reconfiguration(profiles.latents, components, profiles.scans["person"], self.tasks)

    def _behaviour(self) -> pd.DataFrame:
        if not self.reconfiguration:
            raise LeftOut(self.left_out["dispersion"])
        return associations(self.reconfiguration, self.profiles.scans, self.columns)

    def _generator(self) -> Generator:
        if self.model.atlas not in generator_atlases(self.model.bundle):
            raise LeftOut(no_generator(self.model.bundle, self.model.atlas))
        return Generator.of(self.model)

    def _privacy(self, scans: Selection) -> list[Membership]:
        tests = generator_membership(self._generator(), scans.sources)
        if not any(test.members for test in tests):
            raise LeftOut("The training corpus is not at hand. Add it with --data.")
        return tests

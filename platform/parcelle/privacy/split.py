"""The people whom a run learned from, and those of the same corpora whom it did not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from parcelle.bundle.migrations import read_run_record
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import run_storage
from parcelle.corpus.selection import Selection, Source, select
from parcelle.model import Model
from parcelle.models.config import DataConfig
from parcelle.people.groups import groups, stored_groups
from parcelle.privacy.membership import FEWEST_PEOPLE, Membership, Statistic, membership_auc
from parcelle.training.partition import partition, split_digest

_PEOPLE = (40, 200)
_VALUES = 16_000_000
"""Each side of a sample has as many people as fit in this many matrix entries, within the bounds of `_PEOPLE`."""


@dataclass(frozen=True)
class Split:
    """The scans of a run's corpora, marked as training or held out."""

    scans: Selection
    member: np.ndarray
    """For each scan, whether the run learned from it."""

    @classmethod
    def of(cls, scans: Selection, training: Selection) -> "Split":
        return cls(scans, scans.scans.index.isin(training.scans.index))

    def sample(self, atlas: str) -> "Split":
        """A limited number of people from each side, with one scan each.

        They are ordered by a hash, which mixes the two sides and is the same on every atlas.
        """
        table = self.scans.scans
        order = pd.DataFrame(
            {key: pd.util.hash_array(table[key].to_numpy(object)) for key in ("person", "acquisition")}
        )
        order = order.assign(member=self.member)[table["atlas"].to_numpy() == atlas]
        most = np.clip(_VALUES // self.scans.atlases[atlas].regions ** 2, *_PEOPLE) if len(order) else 0
        chosen = (
            order.sort_values(["person", "acquisition"])
            .drop_duplicates("person")
            .groupby("member")
            .head(most)
        )
        return Split(replace(self.scans, scans=table.iloc[chosen.index]), self.member[chosen.index])

    def test(self, part: str, atlas: str, statistic: Callable[[], Statistic | None]) -> Membership:
        """The test on these scans. `statistic` is called only if there are people enough."""
        sides = int(self.member.sum()), int((~self.member).sum())
        if min(sides) < FEWEST_PEOPLE:
            return Membership(part, atlas, None, *sides)
        scores = statistic()
        return (
            Membership(part, atlas, membership_auc(scores, self.member), *sides)
            if scores
            else Membership(part, atlas)
        )


def split_of(model: Model, at_hand: Sequence[Source] = ()) -> Split | None:
    """Rebuild the split of the model's run, from corpora that are `at_hand` or still where they were.

    It is None if they cannot be found, or no longer hold the same people.
    """
    data, places, run = model.config.data, {}, model.facts.get("run")
    # Only a run that kept several people together has a `split`.
    linked: list[list[str]] | None = None if "split" in model.facts else []
    if run and (record := read_run_record(run_storage(model.config.cluster.storage) / "runs" / run)):
        data, places = DataConfig(**record["config"]["data"]), record["corpora"]
        linked = record["groups"]
    places |= {
        each.fingerprint: each.location
        for each in at_hand
        if each.fingerprint in model.facts.get("corpora", ())
    }
    if not places or model.provenance.scans is None:
        return None
    try:
        scans = select(list(places.values()), data.where, data.atlases)
        grouped = groups(scans) if linked is None else stored_groups(scans, linked)
        used, held_out = partition(scans, grouped, data, model.config.seed)
    except ParcelleError:  # The corpora have been moved or changed.
        return None
    if model.facts.get("split") not in (None, split_digest(used, held_out)):
        return None
    same = len(used) == model.facts["scans"] and model.provenance.scans.among(used.scans) == set(
        used.scans["person"]
    )
    return Split.of(scans, used[~held_out]) if same else None

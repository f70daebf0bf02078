"""Restoring a corpus into a new one, a site at a time."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.core.parallel import LOCAL, free_cores
from parcelle.core.storage import Location
from parcelle.corpus.restored import MEASURED, NOTE, Restored
from parcelle.corpus.selection import Selection
from parcelle.corpus.shards import write_shard
from parcelle.corpus.store import Corpus, commit_corpus
from parcelle.graph.cpu import at_most_threads
from parcelle.models.backbone import Backbone
from parcelle.models.restorer.inputs import site_numbers, tally_of
from parcelle.restoration.estimates import Estimator, no_geometry, route_to, usable_scans

_MOST_PEERS = 500
"""A larger site is restored in parts, which workers can share. The mean of so many has next to no noise."""
_STORED = ["atlas", "_digest", "_shard", "_row"]


def restore_corpus(
    backbone: Backbone, scans: Selection, out: Location, shrink: bool, target: Atlas | None, model: str
) -> None:
    """Write the restored corpus, and inside it the matrices as they were measured, by which its people are known."""
    (source,) = scans.sources
    if target:
        scans = _that_can_reach(scans, target)
    usable, reasons = usable_scans(backbone, scans, shrink)
    chosen = _one_for_each_recording(backbone, usable, target) if target else usable
    written = pd.concat(
        part
        for atlas in chosen.atlases
        for part in _restore_atlas(backbone, chosen.on(atlas), out, shrink, target)
    )
    # `volumes` and `dead_regions` stay as they were measured, since they are still confounds.
    index = _index(chosen, written)
    record = Restored(
        model,
        int((index["filled_regions"] > 0).sum()),
        int(index["filled_regions"].sum()),
        int(index["shrunk"].sum()),
        [name for name, atlas in chosen.atlases.items() if target and atlas.geometry != target.geometry],
        dict(zip(scans.scans["scan"][reasons.index], reasons, strict=True)),
    )
    _copy_matrices(usable, out / MEASURED)
    notes = {**Corpus(source.location).notes, NOTE: asdict(record)}
    commit_corpus(out, index, [target] if target else chosen.atlases.values(), source.synthetic, notes)


def _that_can_reach(scans: Selection, target: Atlas) -> Selection:
    """Without the scans on atlases that have no geometry, whose recordings must then be on another atlas too."""
    table = scans.scans
    placed = table["atlas"].map({name: bool(each.trusted_geometry) for name, each in scans.atlases.items()})
    if (
        stuck := table["atlas"][~placed.groupby([table["person"], table["acquisition"]]).transform("any")]
    ).size:
        raise no_geometry(scans.atlases[stuck.iloc[0]], target)
    return scans[placed]


def _one_for_each_recording(backbone: Backbone, scans: Selection, target: Atlas) -> Selection:
    """Its scan on the target itself, or else on an atlas that was paired with it, or on the one that covers most."""

    def merit(atlas: Atlas) -> tuple[Any, ...]:
        route = route_to(backbone, atlas, target)
        return (2,) if route is None else (bool(route.learned), route.covered.sum(), atlas.regions)

    ranked = sorted(scans.atlases.values(), key=merit, reverse=True)
    rank = scans.scans["atlas"].map({atlas.name: at for at, atlas in enumerate(ranked)})
    return scans[rank == rank.groupby([scans.scans["person"], scans.scans["acquisition"]]).transform("min")]


def _restore_atlas(
    backbone: Backbone, scans: Selection, out: Location, shrink: bool, target: Atlas | None
) -> Iterator[pd.DataFrame]:
    (atlas,) = scans.atlases.values()
    tallies = (each for _, each in scans.map("Means", lambda block: tally_of(block.read())))
    estimator = Estimator.of(backbone, atlas, tallies, shrink, target)

    def restore(peers: Selection) -> pd.DataFrame:
        with at_most_threads(free_cores()):
            return pd.concat(restored_blocks(peers))

    def restored_blocks(peers: Selection) -> Iterator[pd.DataFrame]:
        site = estimator.survey(lambda series: (block.read(series) for block in peers.blocks()))
        for block in peers.blocks():
            found = estimator.restore(block.read(series=shrink), site)
            restored = replace(found.scans, atlas=target) if target else found.scans
            stored = write_shard(out, [restored]).set_index(block.scans.index)
            yield stored[_STORED].assign(**found.columns)

    sites = scans.scans.groupby(site_numbers(scans.scans)).indices.values()
    parts = (part for rows in sites for part in np.array_split(rows, -(-len(rows) // _MOST_PEERS)))
    pieces = [replace(scans, scans=scans.scans.iloc[part]) for part in parts]
    # A network on this machine's GPU can't be sent to workers.
    on_cpu = backbone.device.type == "cpu"
    runner = scans if on_cpu else replace(scans, executor=LOCAL)
    done = runner.map("Restoring", lambda peers: peers, pieces, restore, [out], in_python=on_cpu and shrink)
    return (rows for _, rows in done)


def _copy_matrices(scans: Selection, out: Location) -> None:
    def copy(block: Selection) -> pd.DataFrame:
        return write_shard(out, [block.read()]).set_index(block.scans.index)[_STORED]

    written = pd.concat(rows for _, rows in scans.map("Measured matrices", copy, writes=[out]))
    commit_corpus(out, _index(scans, written), scans.atlases.values(), scans.synthetic)


def _index(scans: Selection, written: pd.DataFrame) -> pd.DataFrame:
    """The scans' rows, with the columns that were `written` in place of their own."""
    kept = scans.scans.drop(columns=["person", "_source", *written], errors="ignore")
    return kept.join(written).reset_index(drop=True)

"""Each scan against the norm and its site's controls: z for its connections, regions and networks, and overall."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.corpus.moments import Moments, summed_by
from parcelle.corpus.selection import Selection
from parcelle.norms.norm import Norm, with_shares
from parcelle.norms.sites import SiteNorm

EXTREME = 1.96
BINS = np.linspace(-5, 5, 51)
LEVELS = ("connections", "regions", "networks")


@dataclass(frozen=True)
class Scores:
    """The z of one atlas's scans. That of their connections is too large to keep, so only its summaries are here."""

    atlas: Atlas
    scans: pd.DataFrame
    """Each scan's `deviation` and `centile`, and at each of the `LEVELS` the share of its z that is extreme."""
    regions: np.ndarray
    """[B, N]."""
    networks: np.ndarray
    """[B, pairs]."""
    histograms: np.ndarray
    """[3, bins]: the controls' z at each of the `LEVELS`."""


def score_scans(norm: Norm, scans: Selection, done: Callable[[Scores], None]) -> Iterator[pd.Series]:
    """Yield the z of each scan's connections, a block at a time, and then hand the rest to `done`.

    The prepared scans have the columns that `find_deviations` gives them. Each is scored without the controls of its
    own group, so a control never meets themselves, their other scans or a relative. Controls whom the norms have
    `_seen` set their site's offset and count for the centiles, and are not shown.
    """
    controls = with_shares(scans[scans.scans["_control"]])
    scans = scans.assign(_share=controls.scans["_share"])
    sites = {site: sums for site, (sums,) in summed_by(controls, "_batch", "Controls", norm.moments)}
    in_norms = set(controls.scans["_batch"][controls.scans["_seen"]])
    pieces = (_with_relatives(block, controls) for block in scans[scans.scans["_scorable"]].blocks())
    measures, parts, histograms = norm.measures, [], np.zeros((len(LEVELS), len(BINS) - 1), int)
    levels = measures.connections, measures.regions, measures.networks
    for piece, z in scans.map("Deviations", partial(_z, norm, sites, in_norms), pieces, in_python=True):
        rows = piece.scans[piece.scans["_scored"]]
        shown = ~rows["_seen"].to_numpy()
        summary = {"deviation": np.sqrt(_known_mean(np.square(z[:, levels[0]])))}
        for name, level, histogram in zip(LEVELS, levels, histograms, strict=True):
            values = z[:, level]
            summary[name] = _known_mean(np.where(np.isnan(values), np.nan, np.abs(values) > EXTREME))
            ends = BINS[0], BINS[-1]
            histogram += np.histogram(values[shown & rows["_control"]].clip(*ends), len(histogram), ends)[0]
        parts.append((pd.DataFrame(summary, rows.index), z[shown, levels[1]], z[shown, levels[2]]))
        yield pd.Series(list(z[shown, levels[0]]), rows.index[shown], object)
    tables, regions, networks = zip(*parts, strict=True)
    table = pd.concat(tables)
    about = scans.scans.loc[table.index]
    table["centile"] = centiles(table["deviation"], about["_control"], about["_group"])
    done(Scores(norm.atlas, table[~about["_seen"]], np.vstack(regions), np.vstack(networks), histograms))


def centiles(deviations: pd.Series, control: pd.Series, groups: pd.Series) -> pd.Series:
    """Where each deviation stands among those of the controls of other groups. With n of them it is never 0 or 100."""
    known = deviations[control].dropna()
    table = pd.DataFrame({"deviation": deviations, "group": groups}).reset_index(names="row")
    own = table.merge(table[table["row"].isin(known.index)], on="group")
    own = (own["deviation_y"] < own["deviation_x"]).groupby(own["row_x"]).agg(["sum", "size"])
    own = own.reindex(deviations.index, fill_value=0)
    below = np.searchsorted(np.sort(known), deviations) - own["sum"]
    return (100 * (below + 0.5) / (len(known) - own["size"] + 1)).where(deviations.notna())


def _with_relatives(block: Selection, controls: Selection) -> Selection:
    """The block's scans, which are `_scored`, and after them any other controls of their groups."""
    others = controls.scans[controls.scans["_group"].isin(block.scans["_group"])]
    others = others.drop(block.scans.index, errors="ignore")
    return replace(block, scans=pd.concat([block.scans.assign(_scored=True), others.assign(_scored=False)]))


def _z(norm: Norm, sites: dict[int, Moments], in_norms: set[int], piece: Selection) -> np.ndarray:
    table, (departures, scales) = piece.scans, norm.departures(piece)
    scored, control, shares = (table[name].to_numpy() for name in ("_scored", "_control", "_share"))
    has_control = table.groupby(["_batch", "_group"])["_control"].transform("any")
    z = np.empty(departures.shape, np.float32)
    # People with no control in their group share one estimate of their site.
    for (site, _), rows in table.groupby(["_batch", table["_group"].where(has_control, -1)]).indices.items():
        if scored[rows].any():
            own = rows[control[rows]]
            others = sites[site] - Moments.of(departures[own], scales[own], shares[own])
            # Shrinking towards norms that hold these very controls would count them twice.
            expected = SiteNorm.fit(
                others, norm.measures, norm.variance, None if site in in_norms else norm.between
            )
            z[rows] = expected.z(departures[rows], scales[rows])
    return z[scored]


def _known_mean(values: np.ndarray) -> np.ndarray:
    """Of each row, over the values that it has."""
    count = (~np.isnan(values)).sum(axis=1)
    return np.nansum(values, axis=1, dtype=float) / np.where(count > 0, count, np.nan)

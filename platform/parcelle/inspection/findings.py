"""What `parcelle inspect` finds: counts, faulty scans, duplicate people, and labels that follow sites or motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy  # Its modules load on first use, so a quick command does not wait for them.

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.fit import measure_fit
from parcelle.atlases.matching import best_names, describe_geometry
from parcelle.connectome.correlation import pack, present_pairs
from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.parallel import LOCAL, Executor
from parcelle.core.wording import counted, examples
from parcelle.corpus.columns import find_column, first_given
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection, select
from parcelle.corpus.store import Corpus
from parcelle.inspection.motion import MotionByClass, MotionEffect, motion_by_class, motion_effect
from parcelle.people.cohorts import tell_apart
from parcelle.people.duplicates import similar_people
from parcelle.readers.formats.tables import cell_text
from parcelle.readers.images.atlases import template_note

SHORT_VOLUMES = 100
OUTLIER_DEVIATIONS = 4.0
CONFOUNDED_V = 0.3

_FEWEST_FOR_OUTLIERS = 10
_SHUFFLES = 2_000
_MOST_MOTION = 500
"""In mm. Above this, and below zero, lie the codes for a missing value."""
NOT_GIVEN = "(not given)"
MOST_LABELS = 50


@dataclass(frozen=True)
class Confounding:
    counts: pd.DataFrame
    """People by site and label."""
    cramers_v: float
    p_value: float
    accuracy_from_site: float
    """The accuracy of giving everyone their site's commonest label."""
    accuracy_of_majority: float

    @property
    def is_strong(self) -> bool:
        return self.cramers_v >= CONFOUNDED_V and self.p_value < 0.05


def confounding(sites: pd.Series, labels: pd.Series) -> Confounding | None:
    """How far people's labels go with their sites. None unless there are two or more of each."""
    counts = pd.crosstab(sites, labels)
    if min(counts.shape, default=0) < 2:
        return None
    observed = counts.to_numpy()
    statistic, _, _, expected = scipy.stats.chi2_contingency(observed, correction=False)
    # Small sites break the chi-squared approximation, so tables with the same margins are drawn instead.
    tables = scipy.stats.random_table(observed.sum(axis=1), observed.sum(axis=0), seed=0)
    exceeded = sum(
        ((tables.rvs() - expected) ** 2 / expected).sum() >= statistic - 1e-9 for _ in range(_SHUFFLES)
    )
    total = observed.sum()
    return Confounding(
        counts,
        cramers_v=float(np.sqrt(statistic / total / (min(observed.shape) - 1))),
        p_value=float((exceeded + 1) / (_SHUFFLES + 1)),
        accuracy_from_site=float(observed.max(axis=1).sum() / total),
        accuracy_of_majority=float(observed.sum(axis=0).max() / total),
    )


def _measure_scans(scans: Selection) -> tuple[pd.DataFrame, np.ndarray]:
    """For scans on one atlas: each one's measures, and for each region, how many scans have no signal in it.

    `typicality` is the correlation of a scan's connections with their means, and `mean_r` is their own mean.
    `fit` and `misfit` say how it fits the atlas's geometry, if there is one.
    """
    (atlas,) = scans.atlases.values()
    typical = pack(mean_connectome(scans))

    def compare(block: Selection) -> tuple[pd.DataFrame, np.ndarray]:
        read, rows = block.read().aligned_to(atlas), []
        for triangle, present in zip(read.triangles, read.present, strict=True):
            alive = slice(None) if present.all() else present_pairs(present)
            mean, usual = float(triangle[alive].mean()), typical[alive] - typical[alive].mean()
            own = triangle[alive].astype(float) - mean
            with np.errstate(invalid="ignore", divide="ignore"):  # np.corrcoef is far slower.
                rows.append((own @ usual / np.sqrt((own @ own) * (usual @ usual)), mean))
        fit, misfit = (
            measure_fit(atlas.geometry, read.triangles, read.present) if atlas.geometry else (np.nan, False)
        )
        table = pd.DataFrame(rows, block.scans.index, ["typicality", "mean_r"])
        return table.assign(fit=fit, misfit=misfit), (~read.present).sum(axis=0)

    tables, dead = zip(*(result for _, result in scans.map("Quality", compare)), strict=True)
    measures = pd.concat(tables)
    scores = _deviations(np.arctanh(measures[["typicality", "mean_r"]].clip(-0.9999, 0.9999)))
    reasons = {
        "unlike the others": scores["typicality"] < -OUTLIER_DEVIATIONS,
        "unusually high mean r": scores["mean_r"] > OUTLIER_DEVIATIONS,
    }
    outlier = np.select(list(reasons.values()), list(reasons), "")
    return measures.assign(outlier=outlier if len(measures) >= _FEWEST_FOR_OUTLIERS else ""), np.sum(
        dead, axis=0
    )


def _deviations(values: pd.DataFrame) -> pd.DataFrame:
    """Standard deviations from the median, estimated so that the outliers themselves don't widen them."""
    centred = values - values.median()
    # With the global signal removed every mean r is nearly zero, and a difference of 0.01 means nothing.
    return centred / (1.4826 * centred.abs().median()).clip(lower=0.02)


@dataclass(frozen=True)
class Inspection:
    corpora: Sequence[Corpus]
    scans: pd.DataFrame
    """A row for each scan: IDs, `person`, `site`, `label`, `age`, `motion`, and the measures of its quality."""
    atlases: pd.DataFrame
    geometry: pd.DataFrame
    """For each of `atlases`: its geometry, in a sentence, the scans' median fit, and how many do not fit."""
    dead_regions: pd.DataFrame
    confounding: Confounding | None
    pairs: pd.DataFrame
    """Duplicate people, and the pairs that the user overruled."""
    motion_effects: dict[tuple[str, str], MotionEffect]
    """By corpus and atlas."""
    motion_by_class: MotionByClass | None

    @property
    def synthetic(self) -> bool:
        return any(corpus.synthetic for corpus in self.corpora)

    @property
    def people(self) -> int:
        return self.scans["person"].nunique()

    @property
    def extent(self) -> str:
        return f"{counted(len(self.scans), 'scan')} of {counted(self.people, 'person', 'people')}"

    @property
    def duplicates(self) -> pd.DataFrame:
        return self.pairs[~self.pairs["overruled"]]

    @property
    def with_dead_regions(self) -> pd.DataFrame:
        dead = self.scans[self.scans["dead_regions"] > 0]
        return dead.sort_values("dead_regions", ascending=False, kind="stable")

    @property
    def short(self) -> pd.DataFrame:
        return self.scans[self.scans["volumes"] < SHORT_VOLUMES].sort_values("volumes", kind="stable")

    @property
    def outliers(self) -> pd.DataFrame:
        return self.scans[self.scans["outlier"] != ""].sort_values("typicality", kind="stable")

    @property
    def fits(self) -> pd.DataFrame:
        """The figures of `geometry`, for the atlases that have one."""
        return self.geometry.dropna(subset="geometry")[["corpus", "atlas", "geometry", "fit", "misfits"]]

    @property
    def misfits(self) -> pd.DataFrame:
        return self.scans[self.scans["misfit"]].sort_values("fit", kind="stable")

    @property
    def motion(self) -> pd.DataFrame:
        """The figures of `motion_effects`."""
        effects = self.motion_effects.items()
        return pd.DataFrame(
            [{"corpus": corpus, "atlas": atlas, **each.figures} for (corpus, atlas), each in effects]
        )

    @property
    def skipped(self) -> pd.DataFrame:
        rows = [item for corpus in self.corpora for item in corpus.notes.get("skipped", {}).items()]
        return pd.DataFrame(rows, columns=["file", "reason"])

    def counts(self, column: str) -> pd.DataFrame:
        """People and scans by `site` or `label`; empty if no scan has one."""
        scans = self.scans if self.scans[column].notna().any() else self.scans.iloc[:0]
        groups = scans.fillna({column: NOT_GIVEN}).groupby(column)["person"]
        return groups.agg(people="nunique", scans="size").reset_index()

    @property
    def findings(self) -> list[str]:
        """What needs the user's attention, the gravest first."""
        found, pairs = [], self.duplicates
        wrong = self.geometry.dropna(subset="misfit")
        found += [f"{row.corpus}: {row.misfit}" for row in wrong.itertuples()]
        if wrong.empty and len(misfits := self.misfits):
            found.append(
                f"{counted(len(misfits), 'scan')} that the atlas's geometry does not fit, such as "
                f"{misfits['scan'].iloc[0]}. The regions may be in another order."
            )
        if len(pairs):
            differ = int(pairs["labels_differ"].sum())
            found.append(
                f"{counted(len(pairs), 'pair')} of IDs that seem to be one person"
                + f", {differ} of them with different labels" * bool(differ)
                + ". They stay apart in the corpus, and finetune keeps each pair in one fold."
            )
        if self.confounding and self.confounding.is_strong:
            found.append(
                f"The label is confounded with site (Cramér's V {self.confounding.cramers_v:.2f}): "
                "site alone gives an accuracy of "
                f"{self.confounding.accuracy_from_site:.0%}, against {self.confounding.accuracy_of_majority:.0%} "
                "for the commonest label. A model may learn the scanner."
            )
        if (moved := self.motion_by_class) and moved.p_value < 0.05:
            found.append(
                f"Head motion differs between the classes, within sites (p = {moved.p_value:.2g}). "
                "A model may learn the motion."
            )
        for column in ("label", "site"):
            values = pd.Series(self.scans[column].dropna().unique(), dtype=object)
            if len(alike := values[values.str.casefold().str.rstrip(".").duplicated(keep=False)]):
                found.append(
                    f"A {column} may be spelled in several ways: {examples(sorted(alike, key=str.casefold), 6)}"
                )
        if len(dead := self.with_dead_regions):
            found.append(
                f"{counted(len(dead), 'scan')} with dead regions, which are masked. "
                f"The most is {dead['dead_regions'].iloc[0]}, in {dead['scan'].iloc[0]}."
            )
        if len(short := self.short):
            found.append(
                f"{counted(len(short), 'short scan')}, of under {SHORT_VOLUMES} volumes. "
                f"The shortest has {short['volumes'].iloc[0]:.0f}."
            )
        if len(outliers := self.outliers):
            found.append(f"{counted(len(outliers), 'outlier')}, such as {outliers['scan'].iloc[0]}.")
        if len(self.skipped):
            found.append(f"{counted(len(self.skipped), 'file')} left out at ingest as invalid.")
        return found

    def to_json(self) -> dict[str, Any]:
        subjects = dict(zip(self.scans["person"], self.scans["subject"], strict=True))
        link, moved = self.confounding, self.motion_by_class
        measures = ("cramers_v", "p_value", "accuracy_from_site", "accuracy_of_majority", "is_strong")
        return {
            "corpora": [str(corpus.location) for corpus in self.corpora],
            "synthetic": self.synthetic,
            "restored": [str(corpus.restored) for corpus in self.corpora if corpus.restored],
            "scans": len(self.scans),
            "subjects": self.people,
            "atlases": _records(self.atlases.join(self.geometry.drop(columns=["corpus", "atlas"]))),
            "misfits": _records(self.misfits[["scan", "fit"]]),
            "sites": _records(self.counts("site")),
            "labels": _records(self.counts("label")),
            "dead_regions": _records(self.with_dead_regions[["scan", "dead_regions"]]),
            "short_scans": _records(self.short[["scan", "volumes"]]),
            "outliers": _records(self.outliers[["scan", "outlier", "typicality", "mean_r"]]),
            "confounding": link and {name: getattr(link, name) for name in measures},
            "motion": _records(self.motion),
            "motion_by_class": moved and {"classes": _records(moved.classes), "p_value": moved.p_value},
            "duplicates": [
                [subjects[a], subjects[b]] for a, b in self.duplicates[["first", "second"]].values
            ],
            "duplicate_details": _records(self.pairs),
            "skipped": _records(self.skipped),
            "findings": self.findings,
        }


def inspect_corpora(
    corpora: Sequence[Corpus], label: str | None = None, executor: Executor = LOCAL
) -> Inspection:
    """Each scan is compared with the other scans of its own corpus, since pipelines differ."""
    columns = {name for corpus in corpora for name in corpus.scans}
    if label is not None and find_column(columns, label) is None:
        raise ParcelleError(f"There is no column {label}.", suggest(label, columns))
    parts, atlases, geometry, regions, effects = [], [], [], [], {}
    together = tell_apart(Selection.of(corpora, executor))
    for corpus, source in zip(corpora, together.sources, strict=True):
        selection = select(corpus.location, executor=executor).renaming([source.renamed])
        for name, atlas in selection.atlases.items():
            scans = selection.on(name)
            measures, dead = _measure_scans(scans)
            part = scans.scans[["scan", "cohort", "subject", "person", "atlas", "volumes", "dead_regions"]]
            roles = {"site": "site", "label": label or "label", "age": "age"}
            phenotypes = {role: first_given(scans.scans, wanted, _as_typed) for role, wanted in roles.items()}
            motion = pd.to_numeric(first_given(scans.scans, "motion", _as_typed), errors="coerce")
            phenotypes["motion"] = motion = motion.where(motion.between(0, _MOST_MOTION))
            parts.append(part.join(measures).assign(corpus=corpus.location.name, **phenotypes))
            if effect := motion_effect(scans, motion):
                effects[corpus.location.name, name] = effect
            place = {"corpus": corpus.location.name, "atlas": name}
            atlases.append(place | _summary(parts[-1], atlas.regions))
            geometry.append(place | _fit(parts[-1], atlas, scans.scans))
            names = best_names(atlas.labels, atlas)
            regions += [
                place | {"region": n, "scans": int(count)}
                for n, count in zip(names, dead, strict=True)
                if count
            ]
    everything = pd.concat(parts, ignore_index=True)
    if label is not None and everything["label"].nunique() > MOST_LABELS:
        raise ParcelleError(
            f"Column {label} has over {MOST_LABELS} values.", "Give --label a column of classes."
        )
    if everything["label"].nunique() > MOST_LABELS:
        everything["label"] = None
    people = everything.drop_duplicates(["person", "site", "label"])
    dead_regions = pd.DataFrame(regions, columns=["corpus", "atlas", "region", "scans"])
    return Inspection(
        corpora,
        everything,
        pd.DataFrame(atlases),
        pd.DataFrame(geometry),
        dead_regions.sort_values("scans", ascending=False, kind="stable"),
        confounding(people["site"], people["label"]),
        _describe_pairs(similar_people(together), everything),
        effects,
        motion_by_class(everything),
    )


def _as_typed(column: pd.Series) -> pd.Series:
    return column.map(cell_text, na_action="ignore").astype(object)


def _summary(scans: pd.DataFrame, regions: int) -> dict[str, Any]:
    volumes = scans["volumes"].dropna()
    span = (
        " to ".join(f"{count:.0f}" for count in sorted({volumes.min(), volumes.max()}))
        if len(volumes)
        else None
    )
    return {"regions": regions, "people": scans["person"].nunique(), "scans": len(scans), "volumes": span}


def _fit(scans: pd.DataFrame, atlas: Atlas, index: pd.DataFrame) -> dict[str, Any]:
    spaces = index.reindex(columns=["space", "atlas_space"])[
        index.get("_image", pd.Series(None, index.index)).notna()
    ]
    notes = (template_note(row["space"], row["atlas_space"]) for row in _records(spaces.drop_duplicates()))
    return {
        "geometry": atlas.geometry and (atlas.geometry.built_in or atlas.geometry.source),
        "fit": round(scans["fit"].median(), 2) if atlas.geometry else float("nan"),
        "misfits": int(scans["misfit"].sum()),
        "misfit": atlas.misfit,
        "about_geometry": describe_geometry(atlas) + "".join(notes),
    }


def _describe_pairs(similar: pd.DataFrame, scans: pd.DataFrame) -> pd.DataFrame:
    pairs = list(similar[similar["match"]].sort_values(["first", "second"]).itertuples())
    involved = scans[scans["person"].isin({person for pair in pairs for person in (pair.first, pair.second)})]
    people, rows = involved.groupby("person"), []
    for pair in pairs:
        both = people.get_group(pair.first), people.get_group(pair.second)
        ages, labels = ([", ".join(own[role].dropna().unique()) for own in both] for role in ("age", "label"))
        differ = all(labels) and labels[0].casefold() != labels[1].casefold()
        shown = [
            " / ".join(each or "–" for each in values) if any(values) else None for values in (ages, labels)
        ]
        rows.append([pair.first, pair.second, pair.atlas, pair.similarity, *shown, differ, pair.overruled])
    columns = ["first", "second", "atlas", "similarity", "ages", "labels", "labels_differ", "overruled"]
    return pd.DataFrame(rows, columns=columns).astype(
        {"similarity": float, "labels_differ": bool, "overruled": bool}
    )


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")

"""The report and the files of `parcelle analyze`."""

import io
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from parcelle.analysis.latent_space import ENOUGH_R2
from parcelle.analysis.phenotypes import Relation
from parcelle.analysis.profiles import MEASURES
from parcelle.analysis.realism import SUBSAMPLES, Realism
from parcelle.analysis.sections import PHENOTYPE, Analysis
from parcelle.analysis.tasks import FOLDS
from parcelle.core.storage import Location
from parcelle.privacy.membership import LIMIT, worst_test
from parcelle.report import analysis_figures
from parcelle.report.page import Page, readable
from parcelle.report.text import MISSING, interval

_CHECKS = {
    "nn_accuracy": ("Latents: 1-NN accuracy", 0.5),
    "mmd2": ("Latents: MMD²", 0.0),
    "matrix_nn_accuracy": ("Matrices: 1-NN accuracy", 0.5),
    "edge_ks": ("Edge weights: KS", 0.0),
    "edge_wasserstein": ("Edge weights: Wasserstein distance", 0.0),
    "eigenvalue_ks_mean": ("Ten leading eigenvalues: mean KS", 0.0),
    "eigenvalue_ks_max": ("Ten leading eigenvalues: largest KS", 0.0),
    "clustering_ks": ("Mean clustering: KS", 0.0),
    "modularity_ks": ("Modularity: KS", 0.0),
    "sigma_ks": ("Small-world sigma: KS", 0.0),
}
"""Each check of generated scans: its title, and its value if they are like real ones."""


def write_analysis(analysis: Analysis, folder: Location) -> None:
    profiles, stored = analysis.profiles, io.BytesIO()
    page = Page(
        "analysis.html",
        analysis.synthetic,
        analysis=analysis,
        draw=analysis_figures,
        show=SimpleNamespace(
            phenotypes=_phenotypes, correlations=_correlations, checks=_checks, scans=_scans
        ),
        DataFrame=pd.DataFrame,
        readable=readable,
        worst_test=worst_test,
        ENOUGH_R2=ENOUGH_R2,
        FOLDS=FOLDS,
        LIMIT=LIMIT,
        PHENOTYPE=PHENOTYPE,
        SUBSAMPLES=SUBSAMPLES,
    )
    arrays: dict[str, Any] = {"scan": profiles.scans["scan"].to_numpy(str)[profiles.example_rows]}
    arrays |= profiles.examples
    np.savez(stored, **arrays)
    (folder / "reconstructions.npz").write(stored.getvalue())
    (folder / "metrics.json").write_json(analysis.metrics())
    page.save(folder)


def _phenotypes(relations: Sequence[Relation]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores as numbers, for the file, and as text, for the page."""
    about = pd.DataFrame(
        [(each.column, each.people, each.metric) for each in relations], columns=["column", "people", "score"]
    )
    titles = {
        "model": "latents",
        "pca": "PCA",
        "difference": "latents less PCA",
        "covariates": "covariates alone",
    }
    shown = {title: [_interval(each.scores, key) for each in relations] for key, title in titles.items()}
    return about.join(pd.DataFrame([each.scores for each in relations])), about.assign(**shown)


def _interval(scores: dict[str, float], key: str) -> str:
    return interval(scores[key], scores[f"{key}_low"], scores[f"{key}_high"]) if key in scores else MISSING


def _correlations(relations: Sequence[Relation]) -> pd.DataFrame:
    rows = {
        each.column + (f" ({each.classes[1]})" if len(each.classes) == 2 else ""): each.correlations
        for each in relations
    }
    return _named_latents(pd.DataFrame(rows).T)


def _checks(realism: Realism) -> pd.DataFrame:
    rows = [(title, realism.scores[key], ideal) for key, (title, ideal) in _CHECKS.items()]
    return pd.DataFrame(rows, columns=["check", "value", "ideal"])


def _scans(analysis: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each scan's errors, measures and latent, for the file, and the measures' spread, for the page."""
    profiles = analysis.profiles
    ids = profiles.scans[["scan", "subject"]].assign(
        unseen=None if analysis.seen is None else profiles.unseen
    )
    measures = pd.DataFrame(profiles.measures, columns=MEASURES)
    parts = [
        ids,
        profiles.errors.add_suffix(" error"),
        measures,
        _named_latents(pd.DataFrame(profiles.latents)),
    ]
    return pd.concat(parts, axis=1), measures.agg(["mean", "std"]).T.reset_index(names="measure")


def _named_latents(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda at: f"latent{at + 1}")

"""The page and the files of `parcelle analyze`."""

import io
import math
from typing import Any

import numpy as np
import pandas as pd

from parcelle.analysis.decoding import FOLDS
from parcelle.analysis.profiles import MEASURES
from parcelle.analysis.realism import GENERATED, SUBSAMPLES
from parcelle.analysis.reduced_rank import ENOUGH_R2
from parcelle.analysis.sections import PHENOTYPE, Analysis
from parcelle.core.storage import Location
from parcelle.privacy.membership import LIMIT, worst_test
from parcelle.report import analysis_plots as plots
from parcelle.report.page import Page

_MOST_PANELS = 12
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


def write_analysis(analysis: Analysis, folder: Location) -> None:
    page, profiles, stored = _page(analysis), analysis.profiles, io.BytesIO()
    arrays: dict[str, Any] = {"scan": profiles.scans["scan"].to_numpy(str)[profiles.example_rows]}
    arrays |= profiles.examples
    np.savez(stored, **arrays)
    (folder / "reconstructions.npz").write(stored.getvalue())
    (folder / "metrics.json").write_json(analysis.metrics())
    page.save(folder)


def _page(analysis: Analysis) -> Page:
    model, profiles, seen = analysis.model, analysis.profiles, analysis.seen
    page = Page(f"Analysis of {analysis.name}", f"Autoencoder on atlas {model.atlas}", analysis.synthetic)
    _verdict(page, analysis)
    if seen is None:
        page.warning(
            "The model has no record of whom it has seen, so everyone here is treated as unseen. "
            "If it was trained on any of them, its reconstruction and generation look better than they are."
        )
    page.facts(
        {
            "Scans": len(profiles.scans),
            "People": profiles.scans["person"].nunique(),
            "Unrelated people or families": profiles.scans["_group"].nunique(),
            "Seen in training or validation": "unknown" if seen is None else len(seen),
            "Regions": f"{model.coarse_atlas.regions}, from {model.preprocessor.atlas.regions}",
            "Latents": profiles.latents.shape[1],
            "Dynamics": model.preprocessor.needs_series,
        }
    )
    for key, title, write in (
        ("reconstruction", "Reconstruction", _reconstruction),
        ("phenotypes", "Phenotypes", _phenotypes),
        ("latent_map", "The latent map", _latent_map),
        ("reduced_rank", "Reduced-rank regression", _reduced_rank),
        ("task_decoding", "Task decoding", _decoding),
        ("dispersion", "Dispersion across tasks", _dispersion),
        ("behaviour", "Dispersion and behaviour", _behaviour),
        ("generation", "Generated scans", _generation),
        ("privacy", "Membership of generated scans", _privacy),
    ):
        page.heading(title)
        if key in analysis.left_out:
            page.text(f"Left out. {analysis.left_out[key]}")
        else:
            write(page, analysis)
    page.heading("Every scan")
    latents = pd.DataFrame(profiles.latents).rename(columns=lambda at: f"latent{at + 1}")
    measures = pd.DataFrame(profiles.measures, columns=MEASURES)
    identity = profiles.scans[["scan", "subject"]].assign(unseen=None if seen is None else profiles.unseen)
    page.table(
        "scans",
        pd.concat([identity, profiles.errors.add_suffix(" error"), measures, latents], axis=1),
        "The nine measures, on positive weights. The file has each scan's, with its errors and its latent.",
        shown=measures.describe().T[["mean", "std", "min", "max"]].reset_index(names="measure"),
    )
    return page


def _verdict(page: Page, analysis: Analysis) -> None:
    if not (found := analysis.reconstruction):
        return
    known = analysis.seen is not None
    figures = f"a mean squared error of {found['model']:.5f} against {found['pca']:.5f}"
    start = f"On {found['people']} {'unseen ' * known}people, the model rebuilds matrices"
    if found["difference_high"] < 0:
        page.lead(f"{start} better than PCA of the same size: {figures}.", "good" if known else "neutral")
    elif found["difference_low"] > 0:
        page.lead(f"{start} worse than PCA of the same size: {figures}.", "bad")
    else:
        page.lead(f"{start} about as well as PCA of the same size: {figures}.")


def _region_order(analysis: Analysis) -> np.ndarray:
    return np.argsort(analysis.model.preprocessor.arrays["template"][:, 0])


def _reconstruction(page: Page, analysis: Analysis) -> None:
    found, profiles = analysis.reconstruction, analysis.profiles
    assert found
    page.text(
        "PCA and the mean were fitted on the model's own training scans. The model's error less PCA's is "
        f"{found['difference']:.5f} (95% interval {found['difference_low']:.5f} to {found['difference_high']:.5f}), "
        f"and it is the smaller for {found['share_better']:.0%} of the people."
    )
    methods = {"model": "Model", "pca": f"PCA-{profiles.latents.shape[1]}", "mean": "Training mean"}
    table = pd.DataFrame({"method": methods.values(), "error": [found[key] for key in methods]})
    caption = "Mean squared error over all entries between regions with signal."
    page.table(
        "reconstruction", table, caption, shown=table.assign(error=table["error"].map("{:.5f}".format))
    )
    typical = np.argsort(profiles.errors["model"].to_numpy()[profiles.example_rows])[
        len(profiles.example_rows) // 2
    ]
    shown = {
        title: profiles.examples[key][typical]
        for key, title in ({"target": "Scan"} | methods).items()
        if key != "mean"
    }
    caption = "The unseen scan with the median error. Regions are in the order of the first gradient."
    with page.figure("reconstruction", caption, (9, 3)) as figure:
        plots.matrices(figure, shown, _region_order(analysis))
    with page.figure(
        "errors", "Each unseen scan. Below the line, the model does better.", (9, 3.2)
    ) as figure:
        plots.errors(figure, profiles.errors[profiles.unseen])


def _phenotypes(page: Page, analysis: Analysis) -> None:
    relations, covariates = analysis.phenotypes or [], ", ".join(analysis.columns.covariates) or "none"
    page.text(
        f"Each column is predicted from the latents, and from as many PCA scores, in {FOLDS} folds that keep each "
        "person and family whole. By chance, an AUC is 0.5 and an R² is 0 or less. Nothing is adjusted for, so a "
        f"column may be predicted through site or motion. The covariates alone ({covariates}) are there to compare."
    )
    for key, reason in analysis.left_out.items():
        if key.startswith(PHENOTYPE):
            page.text(f"{key.removeprefix(PHENOTYPE)} is left out. {reason}")
    for each in relations:
        if each.rare:
            page.text(
                f"{each.column}: classes with under {FOLDS} unrelated people are left out ({len(each.rare)})."
            )
    if not relations:
        return
    about = pd.DataFrame(
        [(each.column, each.people, each.metric) for each in relations], columns=["column", "people", "score"]
    )
    titles = {
        "model": "latents",
        "pca": "PCA",
        "difference": "latents less PCA",
        "covariates": "covariates alone",
    }
    shown = {title: [_with_interval(each.scores, key) for each in relations] for key, title in titles.items()}
    caption = (
        "Out-of-fold scores, with 95% intervals. The AUC is the mean over classes, each against the rest."
    )
    page.table(
        "phenotypes",
        about.join(pd.DataFrame([each.scores for each in relations])),
        caption,
        shown=about.assign(**shown),
    )
    drawn = relations[:_MOST_PANELS]
    caption = "Each scan's out-of-fold prediction from the latents."
    with page.figure("phenotypes", caption, (9, 3 * math.ceil(len(drawn) / 3))) as figure:
        plots.predictions(figure, drawn)
    rows = {
        each.column + (f" ({each.classes[1]})" if len(each.classes) == 2 else ""): each.correlations
        for each in relations
    }
    table = pd.DataFrame(rows).T.rename(columns=lambda at: f"latent{at + 1}")
    file = page.file("phenotype_correlations", table.reset_index(names="column"))
    caption = (
        "Each latent's correlation with each column, or with the class in brackets. With more than two classes it is "
        f"the correlation ratio, which has no sign. The figures are in {file}."
    )
    with page.figure("phenotype_correlations", caption, (9, 1.3 + 0.3 * len(table))) as figure:
        plots.correlations(figure, table)


def _with_interval(scores: dict[str, float], key: str) -> str:
    if key not in scores:
        return "–"
    return f"{scores[key]:.3f} ({scores[f'{key}_low']:.3f} to {scores[f'{key}_high']:.3f})"


def _latent_map(page: Page, analysis: Analysis) -> None:
    plane = analysis.latent_map
    assert plane
    caption = "All scans on the latents' first two principal components, coloured by each measure."
    with page.figure("latent_map", caption, (9, 7)) as figure:
        plots.measure_maps(figure, plane, analysis.profiles.measures)
    if analysis.tasks.nunique() > 1:
        with page.figure("task_map", "The same scans by task.") as figure:
            plots.task_map(figure, plane, analysis.tasks)
    caption = "Pearson correlation of each principal component with each measure."
    page.table("components", plane.correlations.reset_index(names="measure"), caption)


def _reduced_rank(page: Page, analysis: Analysis) -> None:
    found = analysis.reduced_rank
    assert found
    chosen = found.scores.iloc[found.rank - 1]
    rule = (
        f"the least whose cross-validated R² reaches {ENOUGH_R2}"
        if chosen["cross_validated"] >= ENOUGH_R2
        else f"the best, since none reaches a cross-validated R² of {ENOUGH_R2}"
    )
    page.text(
        f"Rank {found.rank} is {rule}. It explains R² = {chosen['test']:.2f} of the nine standardised measures in "
        f"{found.test_people} other people"
        + (
            ", whom the model has not seen either."
            if found.tested_on_unseen
            else ", a random fifth of these."
        )
    )
    page.table(
        "ranks", found.scores.rename(columns={"cross_validated": "cross-validated"}), "R² at each rank."
    )
    page.table("factors", found.factors.reset_index(names="measure"), "The measures' weights in each factor.")


def _decoding(page: Page, analysis: Analysis) -> None:
    found = analysis.decoding
    assert found
    page.text(
        f"Logistic regression tells {found['tasks']} tasks apart, in {FOLDS} folds by person and family. "
        f"Always naming the commonest would score {found['commonest']:.3f}. The model and PCA never had the labels, "
        "but they had the scans of the people who are not unseen."
    )
    rows = [
        (title, found[key], found[f"{key}_unseen"])
        for key, title in (("model", "Latents"), ("pca", "PCA scores"))
    ]
    table = pd.DataFrame(rows, columns=["features", "everyone", "unseen people"])
    page.table("task_decoding", table, "Out-of-fold accuracy.")


def _dispersion(page: Page, analysis: Analysis) -> None:
    moves = analysis.reconfiguration
    assert moves
    summary = moves.by_task.groupby("task").agg(people="size", mean="mean", sd="std").reset_index()
    caption = (
        "The distance of a task's latent from the mean of the person's tasks. The file has each person's."
    )
    page.table("dispersion_by_task", moves.by_task.reset_index(), caption, shown=summary)
    summary = moves.by_person.describe().T[["mean", "std"]].reset_index(names="across a person's tasks")
    page.table(
        "dispersion_by_person", moves.by_person.reset_index(), "The file has each person's.", shown=summary
    )


def _behaviour(page: Page, analysis: Analysis) -> None:
    table = analysis.behaviour
    assert table is not None
    page.text(
        f"{(table['q'] < 0.05).sum()} of {len(table)} associations have q < 0.05. "
        f"Covariates: {', '.join(analysis.columns.covariates) or 'none'}."
    )
    page.table(
        "behaviour",
        table,
        "Standardised β with its 95% interval. q controls the false discovery rate among the tests per task, and "
        "among those per person.",
    )


def _generation(page: Page, analysis: Analysis) -> None:
    found = analysis.realism
    assert found
    people = len(found.real.latents)
    page.text(
        f"{GENERATED} generated scans beside one scan each of {people} unseen people. 1-NN and MMD² are means over "
        f"{SUBSAMPLES} subsamples of matched size. On eigenvalues and measures, sets of these sizes from one "
        f"population would give a KS of about {0.87 * np.sqrt(1 / people + 1 / GENERATED):.2f}."
    )
    rows = [(title, found.scores[key], ideal) for key, (title, ideal) in _CHECKS.items()]
    page.table("generation", pd.DataFrame(rows, columns=["check", "value", "ideal"]))
    shown = {f"Generated {at + 1}": matrix for at, matrix in enumerate(found.generated.matrices[:4])}
    with page.figure("generated", "The first four synthetic matrices.", (9, 2.4)) as figure:
        plots.matrices(figure, shown, _region_order(analysis))
    with page.figure("distributions", "Real and synthetic distributions.", (9, 5.4)) as figure:
        plots.distributions(figure, found)


def _privacy(page: Page, analysis: Analysis) -> None:
    assert analysis.privacy
    if test := worst_test(analysis.privacy):
        page.warning(f"Generated scans are patient data ({test}). `generate` needs --as-patient-data.")
    else:
        page.text("Generated scans pass the membership test. That is no proof of privacy.")
    page.table(
        "privacy",
        pd.DataFrame([test.to_json() for test in analysis.privacy]).rename(columns={"held_out": "held out"}),
        "How well generated scans tell the people who were trained on from those who were held out. An AUC of 0.5 "
        f"is chance, and the limit is {LIMIT}.",
    )

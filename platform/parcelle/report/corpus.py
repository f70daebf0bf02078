"""The page that `parcelle inspect --out` writes."""

import numpy as np

from parcelle.atlases.fit import LEAST_FIT
from parcelle.inspection.checks import OUTLIER_DEVIATIONS, SHORT_VOLUMES, Confounding
from parcelle.inspection.findings import Inspection
from parcelle.report.page import COLOURS, Page

_MOST_SITES_DRAWN = 40
_MOST_ROWS_SHOWN = 15
_MOST_ATLASES_DRAWN = 6


def corpus_page(found: Inspection) -> Page:
    names = ", ".join(corpus.location.name for corpus in found.corpora)
    page = Page(f"Inspection of {names}", synthetic=found.synthetic)
    findings = found.findings
    verdict = "Look at the points below before you train." if findings else "The checks found nothing wrong."
    page.lead(f"{found.extent}. {verdict}", "neutral" if findings else "good")
    for finding in findings:
        page.warning(finding)
    page.heading("What is there")
    page.table("atlases", found.atlases)
    for column in ("label", "site"):
        if len(counts := found.counts(column)):
            page.table(f"{column}s", counts)
    if found.confounding:
        _confounding(page, found.confounding)
    _geometry(page, found)
    _duplicates(page, found)
    _quality(page, found)
    if len(found.skipped):
        page.heading("Files left out")
        page.table("skipped", found.skipped)
    return page


def _confounding(page: Page, link: Confounding) -> None:
    page.heading("Label and site")
    page.facts(
        {
            "Cramér's V (0 is no link)": link.cramers_v,
            "p, by permutation": link.p_value,
            "Accuracy from site alone": link.accuracy_from_site,
            "Accuracy of the commonest label": link.accuracy_of_majority,
        }
    )
    counts = link.counts.loc[link.counts.sum(axis=1).nlargest(_MOST_SITES_DRAWN).index[::-1]]
    caption = "People by site and label" + f", at the {len(counts)} largest sites" * (
        len(counts) < len(link.counts)
    )
    with page.figure("label-by-site", f"{caption}.", (9, 1 + 0.22 * len(counts))) as figure:
        axes, places = figure.subplots(), range(len(counts))
        starts = counts.cumsum(axis=1) - counts
        bars = [axes.barh(places, counts[label], left=starts[label])[0] for label in counts]
        axes.set_yticks(places, [site[:40] for site in counts.index])
        axes.set_xlabel("People")
        axes.margins(y=0.01)
        figure.legend(bars, [label[:40] for label in counts], loc="outside right upper")


def _geometry(page: Page, found: Inspection) -> None:
    page.heading("Geometry")
    for sentence in found.geometry["about_geometry"].unique():
        page.text(sentence)
    if found.fits.empty:
        return
    page.text(
        "A scan's fit is the correlation of its connections with those that the geometry predicts: strong between "
        "near and between mirrored regions. Real scans have 0.15 to 0.5, and noise has 0. A misfit has under "
        f"{LEAST_FIT}, or fits better with its regions reversed, shifted or in Schaefer's other order."
    )
    page.table("geometry", found.fits)
    groups = list(found.scans.dropna(subset="fit").groupby(["corpus", "atlas"], sort=False))[
        :_MOST_SITES_DRAWN
    ]
    with page.figure(
        "fit", "Each scan's fit, with misfits in orange.", (9, 0.9 + 0.5 * len(groups))
    ) as figure:
        axes, spread = figure.subplots(), np.random.default_rng(0)
        for place, (_, scans) in enumerate(groups):
            heights = place + spread.uniform(-0.3, 0.3, len(scans))
            colours = [COLOURS[misfit] for misfit in scans["misfit"]]
            axes.scatter(scans["fit"], heights, 9, colours, alpha=0.6, linewidths=0, rasterized=True)
        axes.axvline(LEAST_FIT, color=COLOURS[6], linestyle="--", linewidth=1)
        axes.set_yticks(range(len(groups)), [f"{corpus[:24]}, {atlas[:24]}" for (corpus, atlas), _ in groups])
        axes.set(xlabel="Fit", ylim=(len(groups) - 0.5, -0.5), xlim=(min(-0.05, axes.get_xlim()[0]), None))
    if len(misfits := found.misfits[["corpus", "scan", "fit"]]):
        page.table(
            "misfits", misfits, f"Misfits: {len(misfits):,}, the worst first.", misfits.head(_MOST_ROWS_SHOWN)
        )


def _duplicates(page: Page, found: Inspection) -> None:
    page.heading("Duplicate people")
    if found.pairs.empty:
        page.text("No two IDs have matching connectome fingerprints.")
        return
    page.text(
        "Similarity is the cosine of two fingerprints: 1 for a copy, and near 0 for strangers. If a pair is two "
        "people, such as twins, say so with: parcelle inspect CORPUS --different FIRST SECOND"
    )
    page.table(
        "duplicates", found.pairs, shown=found.pairs.rename(columns={"labels_differ": "labels differ"})
    )


def _quality(page: Page, found: Inspection) -> None:
    page.heading("Outliers")
    page.text(
        "Typicality is the correlation of a scan's connections with the mean of its corpus and atlas. An outlier's "
        f"typicality is low, or its mean r high, by over {OUTLIER_DEVIATIONS:g} robust standard deviations. "
        "Motion, poor registration and regions in the wrong order are common causes. Outliers are not removed."
    )
    groups = list(found.scans.groupby(["corpus", "atlas"], sort=False))[:_MOST_ATLASES_DRAWN]
    columns, rows = min(len(groups), 3), -(-len(groups) // 3)
    with page.figure("outliers", "Each scan, with outliers in orange.", (9, 3 * rows)) as figure:
        for place, ((corpus, atlas), scans) in enumerate(groups, 1):
            axes = figure.add_subplot(rows, columns, place)
            colours = [COLOURS[bool(reason)] for reason in scans["outlier"]]
            axes.scatter(
                scans["mean_r"], scans["typicality"], 9, colours, alpha=0.6, linewidths=0, rasterized=True
            )
            axes.set(title=f"{corpus[:24]}, {atlas[:24]}", xlabel="Mean r", ylabel="Typicality")
    who = ["corpus", "scan", *["site"] * bool(found.scans["site"].notna().any())]
    short = found.short.astype({"volumes": int})
    for heading, name, table, caption in (
        (None, "outliers", found.outliers[[*who, "outlier", "typicality", "mean_r"]], "Outliers"),
        (
            "Dead regions",
            "dead-by-scan",
            found.with_dead_regions[[*who, "dead_regions"]],
            "Scans with dead regions",
        ),
        (None, "dead-by-region", found.dead_regions, "Regions that are dead in some scans"),
        ("Short scans", "short", short[[*who, "volumes"]], f"Scans of under {SHORT_VOLUMES} volumes"),
    ):
        if heading:
            page.heading(heading)
        if table.empty:
            page.text(f"{caption}: none.")
        else:
            shown = table.head(_MOST_ROWS_SHOWN).rename(columns=lambda column: column.replace("_", " "))
            extent = f"the first {len(shown)} of {len(table):,}" if len(shown) < len(table) else len(table)
            page.table(name, table, f"{caption}: {extent}.", shown)

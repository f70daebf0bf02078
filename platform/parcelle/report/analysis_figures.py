"""The figures of the report of `parcelle analyze`. It may be published, so no point is one person."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from parcelle.analysis.latent_space import LatentMap
from parcelle.analysis.phenotypes import Relation
from parcelle.analysis.profiles import MEASURES
from parcelle.analysis.realism import Realism
from parcelle.report.figures import new_figure, styled
from parcelle.study.disclosure import pooled_points

_MOST_PANELS = 12
_SETS = ("unseen people", "generated")


@styled
def matrices(shown: Mapping[str, np.ndarray], order: np.ndarray) -> Figure:
    figure = new_figure(9, 3 if len(shown) <= 3 else 2.4)
    panels = figure.subplots(1, len(shown))
    for axes, (title, matrix) in zip(panels, shown.items(), strict=True):
        image = axes.imshow(
            matrix[np.ix_(order, order)], cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest"
        )
        axes.set_title(title)
        axes.set_axis_off()
    figure.colorbar(image, ax=panels, shrink=0.8, label="correlation")
    return figure


@styled
def errors(table: pd.DataFrame, people: pd.Series) -> Figure:
    figure = new_figure(9, 3.2)
    against, gain = figure.subplots(1, 2)
    against.scatter(*pooled_points(table[["pca", "model"]], people).T.values, s=14, linewidths=0)
    against.axline((table["pca"].mean(),) * 2, slope=1, color="grey", linewidth=0.8)
    against.set(xlabel="PCA's mean squared error", ylabel="model's mean squared error")
    gain.hist(table["model"] - table["pca"], bins=30)
    gain.axvline(0, color="grey", linewidth=0.8)
    gain.set(xlabel="model's error less PCA's", ylabel="scans")
    gain.locator_params(axis="x", nbins=5)
    return figure


@styled
def predictions(relations: Sequence[Relation], people: pd.Series) -> Figure:
    rows = -(-len(relations[:_MOST_PANELS]) // 3)
    figure = new_figure(9, 3 * rows)
    for at, each in enumerate(relations[:_MOST_PANELS]):
        axes = figure.add_subplot(rows, 3, at + 1)
        axes.set_title(f"{each.column}: {each.metric} {each.scores['model']:.2f}")
        if not each.classes:
            pairs = pd.DataFrame({"true": each.values, "predicted": each.predicted.iloc[:, 0]})
            shown = pooled_points(pairs, people)
            axes.scatter(shown["true"], shown["predicted"], s=14, linewidths=0)
            axes.axline((each.values.mean(),) * 2, slope=1, color="grey", linewidth=0.8)
            axes.set(xlabel="true", ylabel="predicted")
        elif len(each.classes) == 2:
            bins = np.histogram_bin_edges(each.predicted[each.classes[1]], 20)
            for name, chances in each.predicted[each.classes[1]].groupby(each.values):
                axes.stairs(np.histogram(chances, bins)[0] / len(chances), bins, linewidth=1.4, label=name)
            axes.set(xlabel=f"probability of {each.classes[1]}", ylabel="share of the class")
            axes.legend()
        else:
            shares = pd.crosstab(each.values, each.predicted.idxmax(axis=1), normalize="index")
            axes.imshow(shares.reindex(columns=each.classes, fill_value=0), cmap="Blues", vmin=0, vmax=1)
            size = min(9, 110 / len(each.classes))
            axes.set_xticks(range(len(each.classes)), each.classes, rotation=90, fontsize=size)
            axes.set_yticks(range(len(each.classes)), each.classes, fontsize=size)
            axes.set(xlabel="predicted", ylabel="true")
    return figure


@styled
def correlations(table: pd.DataFrame) -> Figure:
    figure = new_figure(9, 1.3 + 0.3 * len(table))
    axes, reach = figure.subplots(), max(np.nanmax(np.abs(table.to_numpy()), initial=0), 0.3)
    edges = 0.5, table.shape[1] + 0.5, len(table) - 0.5, -0.5
    image = axes.imshow(table, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", extent=edges)
    axes.set_yticks(range(len(table)), table.index)
    axes.set_xlabel("latent")
    axes.locator_params(axis="x", integer=True, nbins=16)
    figure.colorbar(image, ax=axes, aspect=8, label="r")
    return figure


@styled
def measure_maps(plane: LatentMap, measures: np.ndarray, people: pd.Series) -> Figure:
    figure = new_figure(9, 7)
    panels = figure.subplots(3, 3, sharex=True, sharey=True)
    for axes, name, values in zip(panels.flat, MEASURES, measures.T, strict=True):
        shown = pooled_points(plane.scores.assign(value=values)[np.isfinite(values)], people)
        points = axes.scatter(
            shown["PC1"], shown["PC2"], c=shown["value"], s=24, linewidths=0, rasterized=True
        )
        axes.set(
            title=name, xlabel=f"PC1 ({plane.explained[0]:.0%})", ylabel=f"PC2 ({plane.explained[1]:.0%})"
        )
        axes.label_outer()
        figure.colorbar(points, ax=axes)
    return figure


@styled
def task_map(plane: LatentMap, tasks: pd.Series, people: pd.Series) -> Figure:
    figure = new_figure()
    panels = figure.subplots(1, plane.scores.shape[1] - 1, squeeze=False)[0]
    names = tasks.value_counts().index[:16].sort_values()
    for axes, across, up in zip(panels, plane.scores.columns, plane.scores.columns[1:], strict=False):
        drawn = [
            axes.scatter(
                *pooled_points(plane.scores.loc[tasks == name, [across, up]], people).T.values,
                s=14,
                marker="o^"[at // 8],
                rasterized=True,
            )
            for at, name in enumerate(names)
        ]
        axes.set(xlabel=across, ylabel=up)
    figure.legend(drawn, list(names), loc="outside right center")
    return figure


@styled
def distributions(realism: Realism) -> Figure:
    figure = new_figure(9, 5.4)
    latent, *panels = figure.subplots(2, 3).flat
    for label, sample in zip(_SETS, (realism.real, realism.generated), strict=True):
        plane = pd.DataFrame({"across": sample.latents[:, 0], "up": sample.latents[:, :2][:, -1]})
        shown = pooled_points(plane, plane.index.to_series())
        latent.scatter(*shown.T.values, s=14, alpha=0.7, linewidths=0, label=label)
    latent.set(xlabel="latent 1", ylabel="latent 2")
    for axes, (name, both) in zip(panels, realism.distributions.items(), strict=True):
        if name == "eigenvalues":
            for values in both:
                ranks = np.arange(1, values.shape[1] + 1)
                axes.plot(ranks, np.median(values, axis=0))
                axes.fill_between(ranks, *np.percentile(values, (10, 90), axis=0), alpha=0.2)
            axes.set(xlabel="eigenvalue's rank", ylabel="median, 10th to 90th centile")
            continue
        finite = [values[np.isfinite(values)] for values in both]
        bins = np.histogram_bin_edges(np.concatenate(finite), 60 if name == "edge weights" else 20)
        for values in finite:
            axes.stairs(np.histogram(values, bins)[0] / max(len(values), 1), bins, linewidth=1.4)
        axes.set(xlabel=name, ylabel="share")
    figure.legend(*latent.get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=2)
    return figure

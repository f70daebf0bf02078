"""The restorer beside its linear references, at sites and on cohorts that it was not pretrained on.

python -m benchmarks.accuracy.restoration CORPORA LABEL_IMAGES [short hidden atlases scaling]

CORPORA is a folder with a corpus for each cohort below. LABEL_IMAGES holds each atlas's NAME.nii.gz.
"""

import argparse
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nilearn.image import resample_to_img

import parcelle
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in
from parcelle.bundle.files import is_bundle
from parcelle.connectome.correlation import MeanConnectome, pack, present_pairs, unpack
from parcelle.core.cache import Cache
from parcelle.core.process import keep_freed_memory
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection, select
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.models.restorer.inputs import paired_recordings
from parcelle.pretraining.preparation import Pretraining
from parcelle.report.figures import COLOURS, DARK_GREY, new_figure, styled
from parcelle.restoration import scoring
from parcelle.restoration.estimates import Estimates, restore_site
from parcelle.restoration.scoring import LOCAL_SCANS, personal_correlations, squared_errors
from parcelle.training.loop import Callbacks

PRETRAINING = ("abide", "fcon1000", "cobre", "multitask", "neurocon", "pni")
HELD_OUT_SITES = ["PITT", "OLIN", "MAX_MUN", "SDSU", "SBL"]
# Some of KKI's children are also in cni.
SEEN = f"cohort != 'abide' or site not in {[*HELD_OUT_SITES, 'KKI']}"
SETTINGS = [f"data.where={SEEN}", "cluster.engine=torch"]
HELD_OUT = {"abide": f"site in {HELD_OUT_SITES}", "cni": None, "qtab": None, "stages": "visit == '1'"}
ROUTES = {"abide": ("cc200", "ho"), "cni": ("cc200", "aal"), "stages": ("schaefer300", "schaefer400")}
PEOPLE, WIDTHS = (30, 100, 300, 1000), (8, 48)
SCALING_ATLASES = ["ho", "umcd177", "basc64", "craddock157", "schaefer100", "mist122"]
Z90 = 1.645

Models = Mapping[str, Backbone]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpora", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("parts", nargs="*", default=["short", "hidden", "atlases", "scaling"])
    parser.add_argument("--model", help="one that this benchmark pretrained before")
    parser.add_argument("--plot", default="docs/restore-scaling.png")
    options = parser.parse_args()
    keep_freed_memory()
    corpora, data = options.corpora, [options.corpora / each for each in PRETRAINING]
    model = parcelle.load(
        options.model or parcelle.pretrain("restorer", data, "restoration", SETTINGS)
    ).backbone
    models = {
        "no pretraining": Backbone.untrained(model.config, {}),
        "linear start": linear_start(model),
        "model": model,
    }
    if "atlases" in options.parts:
        show(dict(other_atlases(models, corpora, options.images)))
    if "hidden" in options.parts:
        rows = {}
        for name, sites in held_out(corpora):
            seen = {sites[0].atlas.name} & model.atlases.keys()
            rows[name] = hidden_regions(
                models | ({"atlas unseen": without(model, seen)} if seen else {}), sites
            )
        show(rows)
    if "short" in options.parts:
        show({name: short_scans(models, sites, in_twenties=True) for name, sites in held_out(corpora)})
        show(second_visit(models, corpora))
    if "scaling" in options.parts:
        table = scaling(corpora)
        print(table.to_string(float_format="{:.3f}".format))
        plot(table).savefig(options.plot, dpi=110)


def show(rows: Mapping[str, Mapping[str, object]]) -> None:
    print(
        pd.DataFrame(rows).map(lambda x: f"{x:.3f}" if isinstance(x, float) else x).to_string(),
        "\n",
        flush=True,
    )


def variant(corpora: Path, *overrides: str) -> Model:
    """The restorer with other settings. It is kept for the next call, and neither audited nor registered."""
    config = load_config("restorer", [*SETTINGS, *overrides])
    folder = Cache.of("restorers").within(overrides).folder
    if not is_bundle(folder / "model"):
        scans = select([corpora / each for each in PRETRAINING], config.data.where, config.data.atlases)
        run = Pretraining(config, scans)
        run.model(run.job(folder / "checkpoints").run_here(Callbacks())).save(folder / "model")
    return Model.load(folder / "model")


def linear_start(backbone: Backbone) -> Backbone:
    """With the last layers of its networks at zero, as they were before training."""
    objective = deepcopy(backbone.objective)
    for network in objective.encoder.tasks.values():
        for parameter in (*network.amounts.parameters(), *network.spread.parameters()):
            parameter.data.zero_()
    return replace(backbone, objective=objective)


def without(backbone: Backbone, atlases: Collection[str]) -> Backbone:
    """With no mean scan on those atlases, and no transport from them. Its weights have still met them."""
    kept = {name: each for name, each in backbone.preprocessors.items() if name not in atlases}
    return replace(backbone, preprocessors=kept)


def by_site(scans: Selection) -> list[Selection]:
    sites = scans.scans.get("site", pd.Series("", scans.scans.index))
    return [scans[sites == site] for site in sites.unique()]


def held_out(
    corpora: Path, cohorts: tuple[str, ...] = tuple(HELD_OUT)
) -> Iterator[tuple[str, list[Connectomes]]]:
    """Each cohort on each atlas, as its sites' scans."""
    for cohort in cohorts:
        scans = select(corpora / cohort, HELD_OUT[cohort])
        for name, atlas in scans.atlases.items():
            usable = scans.on(name)[scans.on(name).scans["dead_regions"] < atlas.regions / 3]
            yield f"{cohort} {name}", [site.read(series=True) for site in by_site(usable)]


def interval(statistic, table: pd.DataFrame) -> str:
    """With its 95% interval, from resampling the people."""
    draws = [statistic(table.sample(frac=1, replace=True, random_state=seed).mean()) for seed in range(400)]
    return "{:.3f} ({:.3f} to {:.3f})".format(statistic(table.mean()), *np.percentile(draws, [2.5, 97.5]))


def share_within(misses: np.ndarray, errors: np.ndarray, scored: np.ndarray) -> np.ndarray:
    return ((np.abs(misses) < Z90 * errors[:, None]) * scored).sum(axis=1) / scored.sum(axis=1)


def shrunk_in_twenties(backbone: Backbone, scans: Connectomes) -> np.ndarray:
    """As by a lab that has no more scans than that. The last twenty overlap the others."""
    found = np.empty_like(scans.triangles)
    for start in range(0, len(scans), LOCAL_SCANS):
        rows = np.arange(len(scans))[: start + LOCAL_SCANS][-LOCAL_SCANS:]
        found[rows] = restore_site(backbone, scans.take(rows), shrink=True).scans.triangles
    return found


def predicting(
    models: Models, first: Connectomes, second: Connectomes, in_twenties: bool = False
) -> pd.DataFrame:
    """For each person, how well each method's estimate from `first` predicts `second`."""
    answers, scored, views = (
        second.triangles,
        present_pairs(first.present & second.present),
        scoring.three_views(first),
    )
    restored = {name: restore_site(each, first, shrink=True) for name, each in models.items()}
    found = {
        "raw": first.triangles,
        "one weight": scoring.shrink_to_answers(views[:1], answers, scored),
        "three weights": scoring.shrink_to_answers(views, answers, scored),
        **{name: each.scans.triangles for name, each in restored.items()},
    }
    for name in ("no pretraining", "model") if in_twenties else ():
        found[f"{name}, 20 scans"] = shrunk_in_twenties(models[name], first)
    table = pd.DataFrame({name: squared_errors(each, answers, scored) for name, each in found.items()})
    for name in ("raw", "three weights", "model"):
        alike = personal_correlations(found[name], answers, scored)
        table[f"personal r, {name}"] = alike.diagonal()
        table[f"identified, {name}"] = alike.argmax(axis=1) == np.arange(len(alike))
    # The answer has noise of its own, which is half of the raw squared error.
    errors = np.sqrt(restored["model"].errors ** 2 + table["raw"].mean() / 2)
    return table.assign(**{"within 90%": share_within(found["model"] - answers, errors, scored)})


def worths(table: pd.DataFrame) -> dict[str, object]:
    """The worth of three weights, and each method's as a multiple of that."""

    def gain(means: pd.Series, name: str = "model") -> float:
        return (means["three weights"] - means["raw"] / 2) / (means[name] - means["raw"] / 2)

    means, facts = table.mean(), table.filter(regex="^(personal|identified|within)").columns
    gains = {name: gain(means, name) for name in means.index.drop([*facts, "raw", "three weights"])}
    worth = {"people": len(table), "worth of three weights": 1 / gain(means, "raw")}
    return {**worth, **gains, "model's interval": interval(gain, table), **means[facts]}


def short_scans(models: Models, sites: list[Connectomes], in_twenties: bool = False) -> dict[str, object]:
    return worths(pd.concat(predicting(models, *scoring.halves(site), in_twenties) for site in sites))


def second_visit(models: Models, corpora: Path) -> dict[str, dict[str, object]]:
    """Beside three weights that are fitted to that visit, and three that are fitted to the first one's halves."""
    scans, rows = select(corpora / "stages"), {}
    for atlas in scans.atlases:
        own = scans.on(atlas)
        twice = own[own.scans.duplicated("person", keep=False)].scans.sort_values("person")
        first, second = (replace(own, scans=each).read(series=True) for _, each in twice.groupby("visit"))
        (start, end), scored = scoring.halves(first), present_pairs(first.present & second.present)
        weights = scoring.best_weights(scoring.three_views(start), end.triangles, scored)
        by_halves = scoring.shrink_by(weights, scoring.three_views(first), scored)
        table = predicting(models, first, second)
        table["three weights from halves"] = squared_errors(by_halves, second.triangles, scored)
        rows[f"second visit, {atlas}"] = worths(table)
    return rows


def hidden_regions(models: Models, sites: list[Connectomes]) -> dict[str, object]:
    """Each site's first 20 scans are its local ones, and the rest are scored."""
    tables = []
    for site in sites:
        local, whole = site.take(np.arange(LOCAL_SCANS)), site.take(np.arange(LOCAL_SCANS, len(site)))
        means = {"local": MeanConnectome(site.atlas.regions).add(local.triangles, local.present).matrix()}
        if known := models["model"].preprocessors.get(site.atlas.name):
            means["pretraining"] = known.mean
        holed = scoring.hide_regions(whole, means["local"])
        scored = scoring.hidden_connections(whole, holed)
        restored = {
            name: scoring.joined(scoring.fill_each(each, holed, local)) for name, each in models.items()
        }
        found = {name: scoring.best_regression(whole, holed, mean) for name, mean in means.items()}
        found |= {name: each.scans.triangles for name, each in restored.items()}
        table = pd.DataFrame(
            {name: squared_errors(each, whole.triangles, scored) for name, each in found.items()}
        )
        tables.append(
            table.assign(
                within=share_within(found["model"] - whole.triangles, restored["model"].errors, scored)
            )
        )
    table = pd.concat(tables)
    ratios = {
        f"model over {name}": interval(lambda means, name=name: (means["model"] / means[name]) ** 0.5, table)
        for name in table.columns.intersection(["local", "pretraining"])
    }
    errors = {
        f"RMSE, {name}": f"{value**0.5:.5f}" for name, value in table.drop(columns="within").mean().items()
    }
    return {"people": len(table), **errors, **ratios, "within 90%": table["within"].mean()}


@cache
def voxel_overlap(images: Path, source: Atlas, target: Atlas) -> np.ndarray:
    """[M, N]: the share of each target region's covered voxels that lies in each source region."""
    labels, values, first = [], [], None
    for atlas in (source, target):
        geometry = atlas.geometry
        # Schaefer's images are in the other order.
        stored = built_in(geometry.built_in.replace("x7", "x17"))
        image = nibabel.load(images / f"{stored.built_in}.nii.gz")
        first = first or image
        labels.append(np.rint(resample_to_img(image, first, "nearest").get_fdata()).ravel())
        values.append(np.array(stored.values)[geometry.order_of(stored)])
    shared = pd.crosstab(*labels[::-1]).reindex(index=values[1], columns=values[0], fill_value=0).to_numpy()
    return shared / shared.sum(axis=1, keepdims=True).clip(1)


def series_regression(
    source: Connectomes, target: Connectomes, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weights [M, N] of one atlas's series on the other's, and the covariance of what they leave."""
    joint = np.mean(
        [np.cov(np.hstack(each).T.astype("f4")) for each in zip(source.series, target.series, strict=True)], 0
    )
    size = source.atlas.regions
    weights = np.linalg.solve(joint[:size, :size] + ridge * np.eye(size), joint[:size, size:]).T
    return weights, joint[size:, size:] - weights @ joint[:size, :size] @ weights.T


def carried(scans: Connectomes, weights: np.ndarray, residual: np.ndarray | None = None) -> np.ndarray:
    """W C Wᵀ, or with a residual added and as a correlation."""
    matrices = weights @ unpack(scans.triangles) @ weights.T
    if residual is None:
        return pack(matrices)
    scales = np.diagonal(matrices + residual, axis1=1, axis2=2).clip(1e-9) ** -0.5
    return pack((matrices + residual) * scales[:, :, None] * scales[:, None])


def other_atlases(models: Models, corpora: Path, images: Path) -> Iterator[tuple[str, dict[str, object]]]:
    """Personal r, on the regions that the source covers. The references need scans without dead regions."""
    for cohort, names in ROUTES.items():
        scans = select(corpora / cohort, HELD_OUT[cohort])
        scans = scans[scans.scans["dead_regions"] == 0]
        for source, target in ([scans.atlases[name] for name in order] for order in (names, names[::-1])):
            overlap = voxel_overlap(images, source, target)
            routes, methods = {"overlap": (overlap,), "overlap, rescaled": (overlap, 0)}, dict(models)
            methods["neither atlas seen"] = without(models["model"], names)
            if cohort == "abide":
                seen = paired_recordings(
                    select(corpora / cohort, f"({SEEN}) and dead_regions == 0"), source, target
                )
                paired = series_regression(*(each.read(series=True) for each in seen), 0.01)
                routes |= {"paired regression": paired[:1], "paired regression, rescaled": paired}
            tables = []
            for site in by_site(scans):
                ours, theirs = (each.read(series=True) for each in paired_recordings(site, source, target))
                restored: dict[str, Estimates] = {
                    name: restore_site(each, ours, target=target) for name, each in methods.items()
                }
                found = {name: carried(ours, *route) for name, route in routes.items()}
                found |= {name: each.scans.triangles for name, each in restored.items()}
                scored = present_pairs(restored["model"].scans.present)
                table = pd.DataFrame(
                    {
                        name: personal_correlations(each, theirs.triangles, scored).diagonal()
                        for name, each in found.items()
                    }
                )
                for name in ("model", "neither atlas seen"):
                    misses = found[name] - theirs.triangles
                    table[f"within 90%, {name}"] = share_within(misses, restored[name].errors, scored)
                tables.append(table)
            table = pd.concat(tables)
            gains = {
                f"model less {name}": interval(lambda means, name=name: means["model"] - means[name], table)
                for name in routes
            }
            yield f"{cohort} {source.name} to {target.name}", {"people": len(table), **table.mean(), **gains}


def scaling(corpora: Path) -> pd.DataFrame:
    """At the held-out sites of ABIDE, on ho. Each error is over that of the linear reference.

    To be quick, each model sees ABIDE on ho alone, beside the other cohorts.
    """
    sites, rows = dict(held_out(corpora, ("abide",)))["abide ho"], []

    def score(*overrides: str) -> int:
        model = variant(corpora, f"data.atlases={SCALING_ATLASES}", *overrides)
        sizes = {"people": model.facts["people"], "weights": model.summary()["parameters"]}
        both = {"linear start": linear_start(model.backbone), "model": model.backbone}
        short, hidden = short_scans(both, sites), hidden_regions(both, sites)
        for name in both:
            ratio = float(hidden[f"RMSE, {name}"]) / float(hidden["RMSE, local"])
            rows.append({"method": name, **sizes, "short": 1 / short[name], "hidden": ratio})
            print(rows[-1], flush=True)
        return sizes["people"]

    everyone = score()
    for people in PEOPLE:
        score(f"data.fraction={people / everyone}")
    for width in WIDTHS:
        score(f"model.width={width}")
    return pd.DataFrame(rows)


@styled
def plot(table: pd.DataFrame):
    figure, usual = new_figure(height=5.5), table.iloc[0]
    panels = figure.subplots(2, 2, sharex="col", sharey="row")
    titles = {
        "short": "Short scans: squared error\nover that of three weights",
        "hidden": "Hidden regions: RMSE\nover local regression's",
    }
    for row, (task, title) in zip(panels, titles.items(), strict=True):
        for axes, (across, fixed) in zip(row, permutations(("people", "weights")), strict=True):
            shown = table[table[fixed] == usual[fixed]].sort_values(across)
            for colour, (name, runs) in zip(COLOURS, shown.groupby("method"), strict=False):
                axes.semilogx(runs[across], runs[task], "o-", color=colour, label=name)
            axes.axhline(1, color=DARK_GREY, linestyle="dashed", linewidth=1, label="linear reference")
            axes.set_xticks(runs[across], [f"{each:,}" for each in runs[across]])
            axes.minorticks_off()
        row[0].set_ylabel(title)
    panels[1, 0].set_xlabel("People in pretraining")
    panels[1, 1].set_xlabel(f"Weights, with {usual['people']:,} people")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


if __name__ == "__main__":
    main()

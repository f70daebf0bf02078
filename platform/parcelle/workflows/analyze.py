"""`parcelle analyze`."""

from collections.abc import Sequence
from typing import Any

from parcelle.analysis.autoencoder import analysed_scans
from parcelle.analysis.columns import Columns
from parcelle.analysis.sections import Analysis
from parcelle.cluster.executor import open_executor
from parcelle.core.output_folder import output_folder
from parcelle.core.parallel import one_blas_thread
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.people.cohorts import tell_apart
from parcelle.report.analysis import write_analysis
from parcelle.tracking.models import ModelLike, load, name_of


def analyze(
    model: ModelLike,
    data: Place | Sequence[Place],
    out: Place,
    atlas: str | None = None,
    where: str | None = None,
    task: str | None = None,
    behaviour: Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    phenotypes: Sequence[str] | None = None,
    family: str | None = None,
) -> dict[str, Any]:
    """Write an autoencoder's report.html, metrics.json and reconstructions.npz, and return the metrics.

    Args:
        model: An autoencoder.
        data: One corpus or several.
        out: The folder for the results.
        atlas: The default is the one with the most scans.
        where: A filter on the scans, such as `motion < 0.3`.
        task: The column of tasks. The default is `task`.
        behaviour: The columns to relate dispersion to. The default is any of accuracy, rt, iq and the like.
        covariates: The columns to adjust for. The default is age and sex.
        seed: For folds, subsamples and generated scans.
        overwrite: Whether to replace an earlier analysis.
        phenotypes: The columns to predict from the latents. The default is diagnosis, age, sex and any behaviour.
        family: The column of families, which folds keep whole. The default is any with a usual name.
    """
    with open_executor() as executor:
        autoencoder, scans = analysed_scans(
            load(model), tell_apart(select(data, where, executor=executor)), atlas
        )
        columns = Columns.find(scans.scans, task, behaviour, covariates, phenotypes, family)
        with output_folder(out, "analyze", overwrite) as location, one_blas_thread():
            analysis = Analysis(name_of(model), autoencoder, scans, columns, seed)
            write_analysis(analysis, location)
        return analysis.metrics()

"""`parcelle evaluate`."""

from collections.abc import Sequence
from contextlib import nullcontext

from parcelle.cluster.executor import open_executor
from parcelle.core.output_folder import output_folder
from parcelle.core.parallel import one_blas_thread
from parcelle.core.wording import file_name
from parcelle.corpus.store import Place
from parcelle.evaluation.outside import evaluate_outside
from parcelle.report.diagnosis import write_results
from parcelle.report.notebook import Evaluation
from parcelle.tracking.models import ModelLike, load, name_of


def evaluate(
    model: ModelLike,
    data: Place | Sequence[Place],
    out: Place | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    target: str | None = None,
    site: str | None = None,
) -> Evaluation:
    """Score a frozen head on an outside cohort, with its stored threshold, and write a report to `out`.

    Args:
        model: A model with a head.
        data: One labelled corpus or several, of people whom the head has not seen.
        out: The folder for the report and the metrics. Without it, nothing is saved.
        overrides: `data.where`, `data.atlases`, and keys that say how phenotypes are read, as `key=value`.
        overwrite: Whether to replace earlier results.
        target: The recipe whose head to use, if the model has several.
        site: The site of all the scans, in place of a column of sites.
    """
    loaded = load(model)
    with (
        one_blas_thread(),
        open_executor() as executor,
        nullcontext() if out is None else output_folder(out, "evaluate", overwrite) as location,
    ):
        results = evaluate_outside(loaded, file_name(name_of(model)), data, target, overrides, executor, site)
        if location is not None:
            write_results(results, location)
    return Evaluation.of(results, loaded)

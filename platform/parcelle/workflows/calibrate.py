"""`parcelle calibrate`."""

from collections.abc import Sequence

from parcelle.cluster.executor import open_executor
from parcelle.core.output_folder import output_folder
from parcelle.core.parallel import one_blas_thread
from parcelle.corpus.store import Place
from parcelle.evaluation.outside import calibrated_model
from parcelle.model import Model
from parcelle.tracking.models import ModelLike, load


def calibrate(
    model: ModelLike,
    data: Place | Sequence[Place],
    out: Place,
    controls: str | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    target: str | None = None,
    site: str | None = None,
) -> Model:
    """Adapt a head to a new site, pipeline or atlas, and return the adapted model.

    Args:
        model: A model with a head.
        data: The new site's corpus, or several.
        out: The folder to write the adapted model to.
        controls: A filter that picks the controls to learn from. Without it, everyone with a label is used.
        overrides: `data.where`, `data.atlases`, and keys that say how phenotypes are read, as `key=value`.
        overwrite: Whether to replace an earlier calibrated model.
        target: The recipe whose head to adapt, if the model has several.
        site: The name of the scans' site. By default it is in their column of sites, or else is their cohort's.
    """
    loaded = load(model)
    with (
        one_blas_thread(),
        open_executor() as executor,
        output_folder(out, "calibrate", overwrite) as location,
    ):
        adapted = calibrated_model(loaded, data, target, controls, overrides, executor, site)
        adapted.save(location)
    return adapted

"""`parcelle restore`."""

import os

from parcelle.cluster.executor import open_executor
from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus, Place
from parcelle.readers.images.geometry import read_geometries
from parcelle.restoration.corpus import restore_corpus
from parcelle.restoration.estimates import target_atlas
from parcelle.tracking.models import ModelLike, load
from parcelle.training.engines import on_device


def restore(
    model: ModelLike,
    data: Place,
    out: Place,
    shrink: bool = False,
    atlas: str | None = None,
    geometry: str | os.PathLike[str] | None = None,
    where: str | None = None,
) -> Corpus:
    """Write a corpus of matrices in which dead regions are filled in, with the same people and phenotypes.

    Args:
        model: One that was pretrained with the config `restorer`.
        data: A corpus.
        out: The folder for the new corpus.
        shrink: Also estimate what a long scan of each person would show. Otherwise no measured connection changes.
        atlas: Carry the scans to this atlas.
        geometry: That atlas's label image or table of centres, if it is not built in.
        where: A filter on the scans, such as `motion < 0.3`.

    Returns:
        The new corpus. Its `scans` have an `expected_error`, and its `restored` says what was changed and left out.
    """
    if geometry and not atlas:
        raise ParcelleError("--geometry describes the atlas to carry scans to.", "Name that with --atlas.")
    given = next(iter(read_geometries(geometry).values())) if geometry else None
    with open_executor() as executor, output_folder(out, "restore") as location:
        scans, loaded = select(data, where, executor=executor), load(model)
        scans.require_measured("restore")
        known = [*scans.atlases.values(), *loaded.atlases.values()]
        target = target_atlas(atlas, given, known) if atlas else None
        name = "/".join(str(loaded.facts[key]) for key in ("name", "version") if key in loaded.facts)
        restore_corpus(on_device(loaded.backbone), scans, location, shrink, target, name)
    return Corpus(out)

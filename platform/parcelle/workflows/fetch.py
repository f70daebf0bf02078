"""`parcelle fetch`."""

import os
from collections.abc import Sequence

from parcelle.core.errors import ParcelleError, suggest
from parcelle.core.storage import Location, home, local_path, locked
from parcelle.corpus.additions import Addition
from parcelle.corpus.store import Corpus, Place
from parcelle.readers.abide import download_abide
from parcelle.workflows.ingest import ingest


def fetch(
    dataset: str,
    out: Place,
    atlases: str | Sequence[str] = ("cc200",),
    subjects: int | None = None,
    downloads: str | os.PathLike[str] | None = None,
    url: str | None = None,
) -> Corpus:
    """Download ABIDE I's regional series and ingest them. Run again, it downloads only what is missing.

    Args:
        dataset: So far only `abide`.
        out: A new folder, or a corpus to add to.
        atlases: Any of `aal`, `cc200`, `cc400`, `dosenbach160`, `ez`, `ho` and `tt`.
        subjects: Fetch only this many people.
        downloads: Where to keep the files. The default is `downloads` in `PARCELLE_HOME`.
        url: A mirror of the `ABIDE_Initiative` folder.
    """
    if dataset != "abide":
        raise ParcelleError(f"There is no dataset {dataset} to fetch.", suggest(dataset, ["abide"]))
    Addition(Location.of(out))  # Refuse a place that is taken before the download, not after it.
    folder = local_path(downloads) if downloads else home() / "downloads"
    with locked(f"the downloads in {Location.of(folder)}"):  # nilearn would append both to one file.
        found = download_abide(folder, [atlases] if isinstance(atlases, str) else atlases, subjects, url)
    return ingest(found.series, out, found.phenotypes, cohort="abide", include=found.files, skip_invalid=True)

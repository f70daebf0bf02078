"""The label images that nilearn fetches."""

import logging
import re
from pathlib import Path

from parcelle.atlases.catalogue import standard_name
from parcelle.core.errors import ParcelleError

logger = logging.getLogger(__name__)

_BASC = "7|12|20|36|64|122|197|325|444"


def download_atlas(name: str) -> tuple[Path, str]:
    """The image, in nilearn's data folder, and its template."""
    from nilearn import datasets

    known = standard_name(name)
    try:
        if found := re.fullmatch(r"schaefer([1-9]00|1000)(?:x(1?7))?", known):
            size, networks = int(found[1]), int(found[2] or 7)
            fetched = datasets.fetch_atlas_schaefer_2018(size, networks, resolution_mm=2, verbose=0)
            template = "MNI152NLin6Asym"
        elif known == "aal":
            fetched, template = datasets.fetch_atlas_aal("SPM12", verbose=0), "MNIColin27"
        elif found := re.fullmatch(f"basc0*({_BASC})", known):
            fetched = datasets.fetch_atlas_basc_multiscale_2015(resolution=int(found[1]), verbose=0)
            template = "MNI152NLin2009aSym"
        else:
            raise ParcelleError(
                f"--download has no atlas {name}. It has schaefer100 to schaefer1000 (with x7 or x17), aal and "
                f"basc7 to basc444. For any other, give --geometry {name}=IMAGE."
            )
    except (OSError, ValueError) as error:
        raise ParcelleError(
            f"Atlas {name} could not be downloaded ({error}).", f"Try again, or give --geometry {name}=IMAGE."
        ) from error
    logger.info("Atlas %s is %s.", name, fetched.maps)
    return Path(fetched.maps), template

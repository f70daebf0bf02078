"""Fill the feature cache, which is keyed by the scans and by their preprocessing."""

import hashlib

from parcelle import __version__
from parcelle.core.storage import Location
from parcelle.corpus.selection import Selection
from parcelle.models.preprocessor import Preprocessor
from parcelle.training.feature_cache import FeatureCache, Layout


def cache_features(preprocessor: Preprocessor, scans: Selection, root: Location) -> FeatureCache:
    """The features of one atlas's scans, in their order. Files that are already there are kept."""
    layout = Layout.of(len(scans), preprocessor.atlas.regions)
    described = (__version__, layout, scans.fingerprint, preprocessor.atlas, preprocessor.settings)
    key = hashlib.sha256(repr(described).encode())
    for _, array in sorted(preprocessor.arrays.items()):
        key.update(array.tobytes())
    cache = FeatureCache(root / "cache" / f"features-{key.hexdigest()[:20]}", layout)

    def write(part: Selection) -> None:
        cache.write(part.scans["_file"].iloc[0], map(preprocessor.read, part.blocks()))

    numbered = scans.assign(_file=layout.file)
    missing = (numbered[numbered.scans["_file"] == number] for number in cache.missing())
    for _ in numbered.map("Features", write, missing, writes=[cache.folder]):
        pass
    return cache

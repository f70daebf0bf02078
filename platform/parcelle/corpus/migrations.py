"""The manifests of earlier corpora, as today's code reads them. No other file knows an earlier corpus format."""

from typing import Any

from parcelle.core.formats import Format

Manifest = dict[str, Any]


def _from_format_1(old: Manifest) -> Manifest:
    """Release 0.1.0 stored no geometry, so each atlas gets the built-in one when it is first used."""
    return old | {"infer_geometry": True}


CORPUS = Format("corpus", [_from_format_1])

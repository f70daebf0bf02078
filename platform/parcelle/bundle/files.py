"""A bundle: a folder of JSON and safetensors that needs neither Ray, DeepSpeed nor MLflow."""

import hashlib
import json

import numpy as np
import safetensors.numpy

from parcelle.bundle.contents import Contents, Part
from parcelle.bundle.migrations import BUNDLE
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location

MANIFEST = "bundle.json"
ARRAYS = "arrays.safetensors"
PEOPLE = "people.json"


def is_bundle(folder: Location) -> bool:
    return (folder / MANIFEST).exists()


def write_bundle(contents: Contents, folder: Location) -> None:
    groups = {"weights": contents.weights}
    groups |= {f"atlas{at}": arrays for at, (_, arrays) in enumerate(contents.atlases)}
    groups |= {f"part{at}": part.arrays for at, part in enumerate(contents.parts.values())}
    arrays = {
        f"{group}/{name}": np.require(array, requirements="C")
        for group, named in groups.items()
        for name, array in named.items()
    }
    files = {ARRAYS: safetensors.numpy.save(arrays), PEOPLE: json.dumps(contents.people).encode()}
    for name, content in files.items():
        (folder / name).write(content)
    # The manifest is written last, so a folder that has one is complete.
    (folder / MANIFEST).write_json(
        {
            "format": "parcelle-bundle",
            "format_version": BUNDLE.version,
            "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
            "config": contents.config,
            "plugins": contents.plugins,
            "atlases": [atlas for atlas, _ in contents.atlases],
            "parts": {name: part.settings for name, part in contents.parts.items()},
            "facts": contents.facts,
            "network": contents.network,
        }
    )


def read_bundle(folder: Location) -> Contents:
    if not is_bundle(folder):
        raise ParcelleError(f"{folder} is not a model: it has no {MANIFEST}.", "See `parcelle models list`.")
    manifest = (folder / MANIFEST).read_json()
    BUNDLE.require_readable(manifest["format_version"], folder)
    files = {name: (folder / name).read() for name in (ARRAYS, PEOPLE)}
    for name, digest in manifest.get("sha256", {}).items():
        if hashlib.sha256(files[name]).hexdigest() != digest:
            raise ParcelleError(
                f"{folder / name} is damaged: its checksum is wrong.", "Copy the whole folder again."
            )
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in safetensors.numpy.load(files[ARRAYS]).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    parts = enumerate(manifest["parts"].items())
    contents = Contents(
        manifest["config"],
        manifest.get("plugins", {}),
        groups.get("weights", {}),  # A linear model has none.
        [(atlas, groups.get(f"atlas{at}", {})) for at, atlas in enumerate(manifest["atlases"])],
        {name: Part(settings, groups.get(f"part{at}", {})) for at, (name, settings) in parts},
        json.loads(files[PEOPLE]),
        manifest["facts"],
        manifest.get("network", {}),
    )
    return BUNDLE.migrate(contents, manifest["format_version"])

"""How often single scans pass the check of their geometry, as they are and when spoiled.

python -m benchmarks.accuracy.geometry_fit CORPUS...
"""

import sys

import numpy as np
import pandas as pd

from parcelle.atlases.catalogue import other_order
from parcelle.atlases.fit import measure_fit, misfits
from parcelle.atlases.geometry import Geometry
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import select


def verdicts(scans: Connectomes, geometry: Geometry, random: np.random.Generator) -> pd.DataFrame:
    places = np.arange(geometry.regions)
    orders = {"shuffled": random.permutation(places), "reversed": places[::-1]}
    orders |= {"shifted +1": np.roll(places, 1), "shifted -1": np.roll(places, -1)}
    if other := other_order(geometry):
        orders["other Schaefer"] = other.order_of(geometry)
    noise = Connectomes.from_series(scans.atlas, list(random.standard_normal((len(scans), 150, len(places)))))
    fit, misfit = measure_fit(geometry, scans.triangles, scans.present)
    found = {"fit": fit, "real pass": ~misfit, "noise": misfits(geometry, noise.triangles, noise.present)}
    for name, order in orders.items():
        triangles = pack(unpack(scans.triangles)[:, order][:, :, order])
        found[name] = misfits(geometry, triangles, scans.present[:, order])
    return pd.DataFrame(found)


if __name__ == "__main__":
    rows, random = {}, np.random.default_rng(0)
    for corpus in sys.argv[1:]:
        selection = select(corpus)
        for name, atlas in selection.atlases.items():
            if atlas.geometry:
                blocks = selection.on(name).blocks()
                found = pd.concat(verdicts(block.read(), atlas.geometry, random) for block in blocks)
                rows[selection.sources[0].location.name, name] = {
                    "scans": len(found),
                    "least fit": found["fit"].min(),
                    **found.mean(),
                }
    print("The share of real scans that pass, and of spoiled ones that fail:")
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())

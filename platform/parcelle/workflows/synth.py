"""`parcelle synth`."""

from collections.abc import Sequence

from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.corpus.connectomes import MIN_VOLUMES
from parcelle.corpus.store import Corpus, Place
from parcelle.corpus.synthetic import (
    HubPopulation,
    PlacedPopulation,
    Population,
    built_in_atlases,
    write_cohort,
)


def synth(
    out: Place,
    scans: int,
    regions: int | None = None,
    sites: int = 4,
    volumes: int = 150,
    effect: float = 1.0,
    seed: int = 0,
    atlases: str | Sequence[str] = (),
    overwrite: bool = False,
    hubs: bool = False,
) -> Corpus:
    """Write a synthetic cohort in which half of the people have a planted disorder.

    Args:
        out: The new corpus's folder.
        scans: The number of people. Each has one scan on each atlas.
        regions: Without `atlases`, the number of regions (100 by default). They have no geometry.
        sites: The number of sites.
        volumes: The length of a scan.
        effect: The disorder's strength. 0 plants none.
        seed: Another seed gives other people and sites.
        atlases: Built-in atlases to write each person on.
        overwrite: Whether to replace an earlier synthetic cohort.
        hubs: Plant the disorder in four tightly coupled regions (of 44 by default), where guidance should help.
    """
    if atlases and regions is not None:
        raise ParcelleError("An atlas has its own number of regions.", "Give --atlas or --regions, not both.")
    if atlases and hubs:
        raise ParcelleError("The cohort with hubs has no geometry.", "Give --atlas or --hubs, not both.")
    if regions is None:
        regions = 44 if hubs else 100
    for name, value, least, most in (
        ("scans", scans, 1, 1_000_000),
        ("regions", regions, 8, 2_000),
        ("sites", sites, 1, 1_000),
        ("volumes", volumes, MIN_VOLUMES, 5_000),
        ("effect", effect, 0, 10),
        ("seed", seed, 0, 2**31),
    ):
        if not least <= value <= most:
            raise ParcelleError(f"--{name} must be from {least} to {most:,}, but it is {value}.")
    placed = built_in_atlases([atlases] if isinstance(atlases, str) else atlases)
    kind, design = HubPopulation if hubs else Population, (sites, volumes, effect, seed)
    with output_folder(out, "synth", overwrite) as location:
        write_cohort(location, PlacedPopulation(placed, *design) if placed else kind(regions, *design), scans)
    return Corpus(out)

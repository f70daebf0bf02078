import json

import numpy as np
import pytest

from parcelle.core.wording import without_paths
from parcelle.study.publication import public_filter, public_recipe
from tests.support.cohorts import alternating, study_of, table

SCANS = table(
    diagnosis=alternating(40),
    site=np.resize(["north", "south"], 40),
    age=np.arange(40) + 20.5,
    SUB_ID=np.arange(40) + 50_000,
    family=[f"family{at // 2}" for at in range(40)],
)


@pytest.mark.parametrize(
    ("where", "public"),
    [
        ("age < 30 and site in ['north', 'west']", "age < 30 and site in ['north', 'west']"),
        ("subject not in ['s0001', 'elsewhere'] and 18 <= age", "subject not in ... and 18 <= age"),
        ("not 's0001' == Subject  # Jane moved", "not ... == Subject"),
        ("sub_id != 50003 or family != 'family3'", "sub_id != ... or family != ..."),
        ("scan > 's0003'", "scan > ..."),
        ("age != 29.5", "age != ..."),
    ],
)
def test_a_filter_keeps_its_criteria_and_loses_the_values_that_name_people(where, public):
    assert public_filter(where, SCANS.scans) == public


def test_a_recipe_is_published_without_ids_or_paths():
    study = study_of(
        SCANS,
        "data.where=subject != 's0001'",
        "embeddings={mine: /home/jane/study/mine.parquet}",
        "report.region_names={a: s3://janes-bucket/names.csv}",
        "architecture=/home/jane/net.yaml",
        "coding={family: {family3: family4}, site: {north: N}}",
    )
    public = public_recipe(study)
    assert not [word for word in ("s0001", "jane", "family3") if word in json.dumps(public)]
    assert public["embeddings"] == {"mine": "mine.parquet"} and public["coding"]["site"] == {"north": "N"}


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("start_from=/home/jane doe/models/brain", "start_from=brain"),
        ("cluster.storage=s3://bucket/runs", "cluster.storage=runs"),
        ("No such file: '/data/lab/x.npy'", "No such file: 'x.npy'"),
        ("targets=[/a/b.yaml,~/c/d.yaml]", "targets=[b.yaml,d.yaml]"),
        ("start_from=models:/brain/1", "start_from=models:/brain/1"),
        ("a share of 1/3 and/or 2 / 3", "a share of 1/3 and/or 2 / 3"),
    ],
)
def test_paths_in_free_text_keep_only_their_last_part(text, public):
    assert without_paths(text) == public

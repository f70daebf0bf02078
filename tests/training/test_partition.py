from parcelle.corpus.selection import select
from parcelle.models.config import DataConfig
from parcelle.people.groups import Kinship
from parcelle.training.partition import partition
from parcelle.workflows.synth import synth


def test_validation_goes_by_person_and_smaller_fractions_nest(cohort, tmp_path):
    scans = select([cohort, synth(tmp_path / "again", 80, regions=12).location])
    training = []
    for fraction in (0.5, 1.0):
        used, held_out = partition(scans, Kinship.of(scans).related, DataConfig(fraction=fraction), seed=0)
        people = used.scans["person"]
        assert people[held_out].nunique() == 8 * fraction
        assert not set(people[held_out]) & set(people[~held_out])
        training.append(set(people[~held_out]))
    assert training[0] < training[1]

"""Small tables in the layouts of the big studies, from ingest to the labels of their recipes."""

import logging

import pandas as pd
import pytest

from parcelle.core.errors import ParcelleError
from tests.support.cohorts import study_of

ADNI = [f"sub-ADNI999S900{person}_ses-M0{month}" for person in (1, 2) for month in ("00", "12")]
OASIS = [f"sub-OAS3990{person}_ses-d{day}" for person in (1, 2) for day in ("0110", "1480")]
HBN = "Diagnosis_ClinicianConsensus"
MDD, NONE = "Major Depressive Disorder", "No Diagnosis Given"
TWO = ["sub-01", "sub-02"]

# For each layout: the recipe, the scans, the tables, each scan's class, and the confounds.
LAYOUTS = {
    "ADNIMERGE": (
        "adni",
        ADNI,
        [
            "RID,PTID,VISCODE,SITE,DX_bl,AGE,PTGENDER,DX\n9001,999_S_9001,bl,999,CN,70,Male,CN\n"
            "9001,999_S_9001,m06,999,CN,70,Male,Dementia\n9001,999_S_9001,m12,999,CN,70,Male,\n"
            "9002,999_S_9002,bl,999,LMCI,75,Female,MCI\n9002,999_S_9002,m12,999,LMCI,75,Female,Dementia\n"
        ],
        ["control", None, None, "AD"],
        ["age", "sex"],
    ),
    "ADNI's summary and demographics": (
        "adni",
        ADNI,
        [
            "PHASE,PTID,RID,VISCODE,VISCODE2,EXAMDATE,DIAGNOSIS,ID,SITEID\n"
            "ADNI2,999_S_9001,9001,v01,sc,2012-01-01,3,9002,1\nADNI2,999_S_9001,9001,v03,bl,2012-02-01,1,2,1\n"
            "ADNI2,999_S_9001,9001,v11,m12,2013-02-01,3,3,1\nADNI2,999_S_9002,9002,v03,bl,2012-03-01,1,9001,2\n"
            "ADNI2,999_S_9002,9002,uns1,,2012-09-01,3,5,2\n",
            "PHASE,RID,PTGENDER,ID\nADNI1,9001,1,7\nADNI1,9002,2,8\n",
        ],
        ["control", "AD", "control", None],
        ["sex", "site"],
    ),
    "ADNI's summary by phase": (
        "adni",
        ["sub-1", "sub-2", "sub-3"],
        ["ID,RID,DXCHANGE,DXCURREN,DIAGNOSIS\n3,1,5,,\n1,2,,1,\n2,3,-4,,Dementia\n"],
        ["AD", "control", "AD"],
        [],
    ),
    "OASIS-3": (
        "oasis3",
        OASIS,
        [
            "OASISID,OASIS_session_label,days_to_visit,age at visit,CDRTOT\n"
            "OAS39901,OAS39901_UDSb4_d0000,0,70,0\nOAS39901,OAS39901_UDSb4_d1450,1450,74,0.5\n"
            "OAS39902,OAS39902_UDSb4_d0000,0,65,0\nOAS39902,OAS39902_UDSb4_d0700,700,67,1\n",
            "OASISID,AgeatEntry,GENDER\nOAS39901,70,1\nOAS39902,65,2\n",
        ],
        ["control", "dementia", "control", None],
        ["age", "sex"],
    ),
    "HBN": (
        "hbn",
        [f"sub-NDARAA00{person}XYZ" for person in range(5)],
        [
            f'Identifiers,"{HBN},DX_01","{HBN},DX_01_Cat","{HBN},DX_02","{HBN},DX_10"\n'
            f'"NDARAA000XYZ,assessment",{NONE},{NONE},,\n"NDARAA001XYZ,assessment",Enuresis,x,Tics,{MDD}\n'
            f'"NDARAA002XYZ,assessment",{MDD},x,Tics,\n"NDARAA003XYZ,assessment",{NONE},x,Tics,\n'
            f'"NDARAA004XYZ,assessment",{NONE}: Incomplete Eval,x,,\n',
            'Identifiers,"Basic_Demos,Age","Basic_Demos,Sex"\nID,Age,Sex\n'
            '"NDARAA000XYZ,assessment",9.5,0\n"NDARAA001XYZ,assessment",15.25,1\n',
        ],
        ["control", "MDD", "MDD", None, None],
        ["age", "sex"],
    ),
    "ABCD to release 5": (
        "age",
        ["sub-NDARINV00AA_ses-baselineYear1Arm1", "sub-NDARINV00AA_ses-2YearFollowUpYArm1"],
        [
            "src_subject_id\teventname\tinterview_age\nSubject ID as defined\tThe event\tAge in months\n"
            "NDAR_INV00AA\tbaseline_year_1_arm_1\t120\nNDAR_INV00AA\t2_year_follow_up_y_arm_1\t144\n"
        ],
        [10, 12],
        [],
    ),
    "ABCD's older table with newer scans": (
        "age",
        ["sub-00AA_ses-00A", "sub-00AA_ses-02A"],
        [
            "src_subject_id,eventname,interview_age\nNDAR_INV00AA,baseline_year_1_arm_1,120\n"
            "NDAR_INV00AA,1_year_follow_up_y_arm_1,132\nNDAR_INV00AA,2_year_follow_up_y_arm_1,144\n"
        ],
        [10, 12],
        [],
    ),
    "UK Biobank": (
        "sex",
        ["sub-9900001", "sub-9900002"],
        ["eid,31-0.0\n9900002,0\n9900001,1\n"],
        ["M", "F"],
        [],
    ),
    "ADHD-200": (
        "adhd200",
        ["sub-0010001", "sub-0010002", "sub-0010003"],
        ["ScanDir ID,Site,Gender,Age,DX\n10001,5,0,11.17,3\n10002,1,1,13.24,0\n10003,5,0,9.29,pending\n"],
        ["ADHD", "control", None],
        ["age", "sex", "site"],
    ),
    "ABIDE": (
        "abide",
        TWO,
        ["SITE_ID,SUB_ID,DX_GROUP,AGE_AT_SCAN ,SEX\nA,1,1,9,1\nB,2,2,11,2\n"],
        ["ASD", "control"],
        ["age", "sex", "site"],
    ),
    "ABIDE's IQ": ("iq", [*TWO, "sub-03"], ["SUB_ID,FIQ\n1,99\n2,120\n3,-9999\n"], [99, 120, None], []),
    "UCLA CNP": (
        "ucla-cnp",
        [*TWO, "sub-03"],
        [
            "participant_id\tdiagnosis\tage\tgender\tScannerSerialNumber\nsub-01\tCONTROL\t30\tF\t35343.0\n"
            "sub-02\tBIPOLAR\t25\tM\t35426.0\nsub-03\tSCHZ\t41\tM\tn/a\n",
            "participant_id\tgender\nsub-01\t2.0\nsub-02\t1.0\n",
        ],
        ["control", "bipolar", None],
        ["age", "sex", "site"],
    ),
    "SUDMEX": ("sudmex", TWO, ["participant_id\tgroup\nsub-01\t2\nsub-02\t1\n"], ["CUD", "control"], []),
    "CNI": (
        "cni",
        TWO,
        ["Subj,Sex,Age,DX\nsub-01,F,8.7,ADHD\nsub-02,M,9,Control\n"],
        ["ADHD", "control"],
        ["age", "sex"],
    ),
    "NEUROCON": ("neurocon", TWO, ["subject,group\n1,patient\n2,control\n"], ["PD", "control"], []),
    "B-SNIP": (
        "bsnip",
        [*TWO, "sub-03"],
        ["subjectkey,src_subject_id,phenotype\nNDAR_1,01,SZP\nNDAR_2,02,NC\nNDAR_3,03,SADP\n"],
        ["schizophrenia", "control", None],
        [],
    ),
    "HCP": (
        "hcp-tasks",
        ["sub-100001_task-WM", "sub-100002_task-MOTOR"],
        [
            "Subject,Gender,Age\n100001,F,26-30\n100002,M,22-25\n",
            "Subject,Age_in_Yrs\n100001,27\n100002,23\n",
        ],
        ["WM", "motor"],
        ["age", "sex"],
    ),
}


@pytest.fixture
def ingested(series, save, run, tmp_path):
    def ingest_with(names, tables, **options):
        for name in names:
            save(f"{name}.npy", series())
        files = [tmp_path / f"table{at}.csv" for at in range(len(tables))]
        for file, text in zip(files, tables, strict=True):
            file.write_text(text)
        return run(files, atlas="toy", **options)

    return ingest_with


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_studys_own_tables_give_its_recipe_the_right_labels(layout, ingested):
    recipe, names, tables, classes, confounds = LAYOUTS[layout]
    corpus = ingested(names, tables, **{"nearest_visit": 180} if recipe == "oasis3" else {})
    study = study_of(corpus.location, recipe=recipe)
    scans = study.scans.scans
    labels = dict(zip(scans["acquisition"], study.target.named(study.labels[scans["_unit"]]), strict=True))
    assert [labels.get(name) for name in names] == classes
    assert list(study.confounds) == confounds


def test_adnis_record_numbers_are_never_taken_for_people(ingested):
    with pytest.raises(ParcelleError, match="none of the scans' subjects"):
        ingested(TWO, ["ID,PTID,DX\n1,999_S_9001,CN\n2,999_S_9002,Dementia\n"])


@pytest.mark.parametrize(
    ("visits", "table"),
    [
        (("d0110", "d0350", "d2000"), "subject,days_to_visit,cdr\n1,0,0\n1,700,0.5\n1,1450,1\n1,,2\n"),
        (("d0110", "d0350", "d2000"), "subject,visit,cdr\n1,d0000,0\n1,d0700,0.5\n1,d1450,1\n"),
        (("20100421", "20101217", "20150624"), "subject,EXAMDATE,cdr\n1,2010-01-01,0\n1,2011-12-02,0.5\n"),
    ],
)
def test_a_scan_gets_the_nearest_visit_within_the_window(visits, table, ingested, caplog):
    names = [f"sub-01_ses-{visit}" for visit in visits]
    with pytest.raises(ParcelleError, match="--nearest-visit"):
        ingested(names, [table])
    with caplog.at_level(logging.INFO, "parcelle"):
        scans = ingested(names, [table], nearest_visit=350).scans
    expected = pd.DataFrame({"cdr": [0, 0, None], "days_from_visit": [110, 350, None]})
    pd.testing.assert_frame_equal(scans[list(expected)], expected)
    assert "2 of 3 scans have a visit within 350 days" in caplog.text
    assert "median 230 and maximum 350" in caplog.text


def test_one_clinical_visit_does_not_label_scans_years_away(ingested):
    with pytest.raises(ParcelleError, match="--nearest-visit"):
        ingested(OASIS[:2], ["OASISID,days_to_visit,CDRTOT\nOAS39901,0,0\n"])


def test_a_window_that_no_table_can_use_is_refused(ingested):
    with pytest.raises(ParcelleError, match="--nearest-visit needs"):
        ingested(TWO, ["subject,age\n1,3\n"], nearest_visit=30)


@pytest.mark.parametrize(
    ("visit", "table", "cure"),
    [
        ("20110320", "subject,visit_date,cdr\n1,04/03/2011,0\n", "dates as 2011-06-02"),
        ("d0110", "subject,days_to_visit,cdr\n1,1.450,0\n", "whole numbers of days"),
    ],
)
def test_a_day_that_could_be_read_in_two_ways_is_refused(visit, table, cure, ingested):
    with pytest.raises(ParcelleError, match=cure):
        ingested([f"sub-01_ses-{visit}"], [table], nearest_visit=180)


def test_a_table_may_spell_one_visit_in_several_ways(ingested):
    table = "RID,VISCODE,MMSE\n9001,bl,30\n9001,m12,29\n9002,BL,28\n9002,M012,27\n"
    assert ingested(ADNI, [table]).scans["MMSE"].tolist() == [30, 29, 28, 27]

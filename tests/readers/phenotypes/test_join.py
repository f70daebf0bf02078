"""Tables of people, and how they are joined to scans."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from parcelle.core.errors import ParcelleError
from parcelle.corpus.store import Corpus
from parcelle.readers.phenotypes.identifiers import match_ids
from parcelle.workflows.ingest import ingest
from tests.support.caps import run_capped


@pytest.fixture
def joined(series, save, run, tmp_path):
    """Ingests scans of these names with a table, given as text or as a file."""

    def join(table, names=("sub-01", "sub-02"), **options):
        for name in names:
            save(f"{name}.npy", series())
        if isinstance(table, str):
            (tmp_path / "people.csv").write_text(table)
            table = tmp_path / "people.csv"
        return run(table, atlas="toy", **options).scans

    return join


@pytest.mark.parametrize(
    "table",
    [
        "subject,age,dx\n02,8.5,ASD\n01,30,n/a\n03,1,ASD\n",
        "participant_id\tage\tdx\nsub-02\t8.5\tASD\nsub-01\t30\tn/a\n",
        "\ufeff Subject ID ;age ; dx\r\n2;8,5; ASD \r\n1;30;\r\n;;\r\n",
        'Subjects, June\n\nSUB_ID,age,dx,\n2.0,"8,5",ASD,\n\n1.0,30,-9999,\nTotal: 2\n',
        "sep=;\nid;age;dx\nSUB-02;8.5;ASD\nsub01;30\nSUB-02;8.50;\n",
    ],
)
def test_a_table_in_any_form_is_joined_by_id(table, joined):
    scans = joined(table)
    assert scans["age"].tolist() == [30, 8.5]
    assert scans["dx"].fillna("missing").tolist() == ["missing", "ASD"]
    assert scans["subject"].tolist() == ["sub-01", "sub-02"]


def test_a_workbook_is_read_from_the_sheet_that_has_people(joined, tmp_path):
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Our study"],
        [],
        [None, "Subject", "Age", "Site"],
        [None, 2, 8.5, "01"],
        [None, 1.0, 30, "02"],
    ):
        sheet.append(row)
    book.save(tmp_path / "people.xlsx")
    assert joined(tmp_path / "people.xlsx")[["Age", "Site"]].values.tolist() == [[30, "02"], [8.5, "01"]]


def test_a_comma_that_may_group_thousands_is_not_guessed(joined):
    assert joined('subject,volume\n01,"1,234"\n02,"2,500"\n')["volume"].tolist() == ["1,234", "2,500"]


def test_padded_ids_match_but_two_people_are_never_merged():
    assert match_ids(["sub-0010042"], ["10042", "1042"]) == {"sub-0010042": "10042"}
    assert match_ids(["sub-01", "sub-1"], ["1", "01"]) == {"sub-01": "01", "sub-1": "1"}
    assert match_ids(["sub-01", "sub-1"], ["1"]) == {"sub-1": "1"}


@pytest.mark.parametrize(("ours", "theirs"), [(["sub-001"], ["01", "1"]), (["01", "001"], ["1"])])
def test_an_id_with_two_matches_is_refused(ours, theirs):
    with pytest.raises(ParcelleError, match="can't be paired"):
        match_ids(ours, theirs)


@given(*[st.sets(st.from_regex(r"(sub-)?0{0,2}[1-4]", fullmatch=True))] * 2)
def test_no_row_is_given_to_two_people(ours, theirs):
    try:
        found = match_ids(ours, theirs)
    except ParcelleError:
        return
    assert len(set(found.values())) == len(found)
    assert all(found[name] == name for name in ours & theirs)


def test_two_diagnoses_are_refused_within_a_visit_and_kept_across_visits(joined):
    names = ("sub-01_ses-01", "sub-01_ses-02")
    assert joined("id,Session,dx\n1,ses-02,AD\n1,1,MCI\n", names)["dx"].tolist() == ["MCI", "AD"]
    with pytest.raises(ParcelleError, match="sub-01 has dx AD and MCI at visit 02"):
        joined("id,Session,dx\n1,2,AD\n1,2,MCI\n", names)
    with pytest.raises(ParcelleError, match="sub-01 has dx AD and MCI"):
        joined("id,dx\n1,AD\n1,MCI\n", names)


def test_a_table_of_people_and_one_of_visits_are_both_joined(joined):
    people = pd.DataFrame({"subject": [1], "sex": ["F"]})
    visits = pd.DataFrame({"subject": [1, 1], "visit": ["b", "a"], "age": [71, 70]})
    scans = joined([people, visits], ("sub-01_ses-a", "sub-01_ses-b", "sub-01_ses-c"))
    assert scans["sex"].tolist() == ["F"] * 3
    assert scans["age"].fillna(0).tolist() == [70, 71, 0]


def test_a_users_column_never_replaces_a_stored_one(joined):
    scans = joined(
        "id,scan,Atlas,cohort,volumes,_row,person,TR\n1,x,x,patients,3,9,x,2\n2,x,x,controls,3,9,x,2\n"
    )
    assert scans[["scan", "atlas", "volumes", "tr"]].values.tolist()[0] == ["sub-01_toy", "toy", 40, 2]
    assert scans["cohort_table"].tolist() == ["patients", "controls"]
    assert {"scan_table", "Atlas_table", "volumes_table", "row_table", "person_table"} < set(scans)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("code,age\n01,3\n", "--id-column"),
        ("subject,age\n77,3\n", r"none of the scans' subjects \(sub-01, sub-02\) among its IDs \(77\)"),
        ("subject,age\n01,3,5\n", "Row 2 has 3 cells"),
        ("subject,age,Age\n01,3,5\n", "two columns named age"),
        ('subject,note\n01,"open\n02,shut\n', "quote"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused_with_its_cause(table, message, joined):
    with pytest.raises(ParcelleError, match=message):
        joined(table)


def test_the_user_can_name_the_column_of_ids(joined):
    assert joined("id,code,age\n1,02,3\n2,01,4\n", id_column="Code")["age"].tolist() == [4, 3]


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(book, sheet_name=name, index=False)
    return path


def test_groups_on_sheets_are_one_table_that_names_the_sheet(joined, tmp_path):
    book = workbook(
        tmp_path / "a.xlsx",
        Key={"Column": ["ID", "Age"], "Meaning": ["Who", "Years"]},
        MDD={"ID": [2], "Age": [30], "HAMD": [21.125]},
        Controls={"Subject": [1], "AGE": [40]},
        Extract={"ID": [2], "Age": [30]},
        Scanning={"ID": [1, 2], "Site": ["a", "b"]},
    )
    assert joined(book)[["sheet", "Age", "HAMD", "Site"]].fillna(0).values.tolist() == [
        ["Controls", 40, 0, "a"],
        ["MDD", 30, 21.125, "b"],
    ]


def test_visits_on_sheets_label_their_own_scans(joined, tmp_path):
    book = workbook(
        tmp_path / "a.xlsx",
        bl={"ID": [1], "dx": ["CN"]},
        m12={"ID": [1], "dx": ["CN"]},
        m24={"ID": [1], "dx": ["AD"]},
    )
    names = [f"sub-01_ses-M0{month}" for month in ("00", "06", "12", "24")]
    assert joined(book, names)["dx"].fillna("").tolist() == ["CN", "", "CN", "AD"]


@pytest.mark.parametrize(
    ("table", "volumes"),
    [
        ("id;age;icv\n1;24,5;1.450\n2;31,25;1.523\n", [1450, 1523]),
        ("id\tage\ticv\n1\t24,5\t1,450\n2\t31,25\t1,523\n", [1.45, 1.523]),
        ("id;age;icv\n1;24.5;1.450\n2;31.25;1.523\n", [1.45, 1.523]),
        ("id;age;icv\n1;24.5;1,450\n2;31.25;1,523\n", [1450, 1523]),
        ("id;age;icv\n1;24;1.450\n2;31;987\n", ["1.450", "987"]),
        ("id,age,icv\n1,24,1.450\n2,31,1.523\n", [1.45, 1.523]),
    ],
)
def test_the_tables_other_numbers_say_which_is_its_decimal_mark(table, volumes, joined):
    assert joined(table)["icv"].tolist() == volumes


def test_a_workbooks_numbers_are_never_regrouped(joined, tmp_path):
    columns = {"ID": [1, 2], "age": ["24,5", "31,25"]}
    assert joined(workbook(tmp_path / "a.xlsx", a=columns | {"x": [1.451, 1.523]}))["x"].tolist() == [
        1.451,
        1.523,
    ]
    assert joined(workbook(tmp_path / "a.xlsx", a=columns | {"x": ["1.450", "1.523"]}))["x"].tolist() == [
        1450,
        1523,
    ]


def test_punctuation_is_ignored_except_between_digits():
    assert match_ids(["sub-siteA01", "1-12"], ["site_A-01", "11-2", "112"]) == {"sub-siteA01": "site_A-01"}


@pytest.mark.parametrize("column", ["Visit Code", "wave", "when"])
def test_a_row_for_one_visit_never_labels_another(column, joined, caplog):
    scans = joined(f"id,{column},dx\n1,pre,CN\n", ("sub-01_ses-pre", "sub-01_ses-post"))
    assert scans.set_index("visit")["dx"].fillna("").to_dict() == {"pre": "CN", "post": ""}
    assert "sub-01 at visit post" in caplog.text


def test_a_row_without_a_visit_gives_only_what_the_visits_do_not(joined):
    scans = joined("id,visit,sex,dx\n1,n/a,F,CN\n1,2,,AD\n", ("sub-01_ses-1", "sub-01_ses-2"))
    assert scans[["sex", "dx"]].fillna("").values.tolist() == [["F", ""], ["F", "AD"]]


def test_visits_that_match_no_scan_are_refused(joined):
    with pytest.raises(ParcelleError, match=r"sub-01 at visit 1\. Its visit has first"):
        joined("id,visit,dx\n1,first,CN\n", ["sub-01_ses-1"])


@pytest.mark.parametrize("given", [None, "participants.tsv", "sub-01/sub-01_sessions.tsv", "."])
def test_a_person_who_converts_has_each_visits_own_diagnosis(given, joined, save, source):
    save("participants.tsv", "participant_id\tdiagnosis\nsub-01\tCN\nsub-02\tMCI\n")
    save("sub-01/sub-01_sessions.tsv", "session_id\tdiagnosis\nses-1\tCN\nses-2\tAD\nses-3\tn/a\n")
    scans = joined(given and source / given, [*(f"sub-01_ses-{visit}" for visit in "123"), "sub-02_ses-1"])
    assert scans["diagnosis"].fillna("").tolist()[:3] == ["CN", "AD", ""]
    if "sessions" not in str(given):
        assert scans["diagnosis"].iloc[3] == "MCI"
        assert scans["diagnosis_participants"].tolist() == ["CN", "CN", "CN", "MCI"]


@pytest.mark.parametrize(
    ("first", "second"), [(["F", "M"], [2, 1]), (["F", "M"], ["female", "male"]), ([0, 1], [2, 1])]
)
def test_a_column_that_two_tables_code_differently_is_kept_twice(first, second, joined):
    scans = joined([pd.DataFrame({"id": [1, 2], "sex": values}) for values in (first, second)])
    assert (scans["sex"].tolist(), scans.filter(like="sex_").iloc[:, 0].tolist()) == (first, second)


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [("sex", ["F", "M"], ["M", "F"]), ("dx", ["CN", "MCI"], ["CN", "AD"]), ("age", [30, 40], [31, 41])],
)
def test_two_tables_that_contradict_each_other_are_refused(column, first, second, joined):
    with pytest.raises(ParcelleError, match=f"disagrees with another table on the {column}"):
        joined([pd.DataFrame({"id": [1, 2], column: values}) for values in (first, second)])


def test_a_second_study_with_the_same_ids_changes_nothing_unless_asked(series, tmp_path):
    def add(atlas, diagnosis, **options):
        table = pd.DataFrame({"subject": ["sub-01"], "diagnosis": [diagnosis]})
        corpus = ingest([series()], tmp_path / "corpus", table, atlas, subjects=["sub-01"], **options)
        return corpus.scans["diagnosis"].tolist()

    add("one", "ASD")
    with pytest.raises(ParcelleError, match=r"from ASD to control.*--cohort.*--update-phenotypes"):
        add("two", "control")
    assert add("two", "ADHD", update_phenotypes=True) == ["ADHD", "ADHD"]
    assert add("two", "control", cohort="other") == ["ADHD", "ADHD", "control"]


@pytest.mark.parametrize("second", ["two,,F,40", "one,2,M,30"])
def test_a_second_studys_scans_table_is_not_merged_into_the_first(second, series, save, tmp_path):
    def add(row):
        save("a.npy", series())
        ingest(save("scans.csv", f"path,subject,atlas,visit,sex,age\na.npy,01,{row}\n"), tmp_path / "corpus")

    add("one,,F,30")
    with pytest.raises(ParcelleError, match="--cohort"):
        add(second)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize("columns", [2_000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_biobank_s_many_columns_are_read_within_a_cap_on_memory_and_time(
    columns, series, save, source, tmp_path
):
    kinds = ([0.5, np.nan, 2.25, 7], [1, 2, 3, 4], ["yes", "no", "no", "yes"])
    table = pd.DataFrame(
        {f"{field}-0.0": kinds[field % 3] for field in range(columns)}, pd.RangeIndex(4, name="eid")
    )
    table.to_csv(tmp_path / "ukb.csv")
    for subject in table.index:
        save(f"sub-{subject}_ses-imaging.npy", series())
    command = [
        "ingest",
        source,
        "--atlas",
        "toy",
        "--phenotypes",
        tmp_path / "ukb.csv",
        "--out",
        tmp_path / "c",
    ]
    assert run_capped(command, seconds=10 + columns // 1000).returncode == 0
    assert Corpus(tmp_path / "c").scans[table.columns].to_csv(index=False) == table.to_csv(index=False)

"""An atlas's label file, in the forms in which atlases are distributed."""

import pytest

from parcelle.atlases.atlas import Atlas
from parcelle.core.errors import ParcelleError
from parcelle.readers.region_names import read_region_names

NAMES = ["Insula_L", "Insula_R", "Vermis_3"]


def rows(form, values=(10, 20, 31)):
    return "".join(form.format(value=value, name=name) for value, name in zip(values, NAMES, strict=True))


@pytest.fixture
def read(tmp_path):
    def names_in(text, regions=3, labels=None, atlas="toy"):
        (tmp_path / "labels").write_text(text)
        return read_region_names(tmp_path / "labels", Atlas(atlas, regions, labels))

    return names_in


@pytest.mark.parametrize(
    "text",
    [
        rows("{name}\n"),
        "Background\n" + rows("{name}\n"),
        "name\n" + rows('"{name}"\n\n'),
        "# From the atlas's site,\n" + rows("{value},{name}\n"),
        "Our atlas;\n;\nROI Label;ROI Name\n0;Background\n" + rows("{value};{name}\n"),
        "index\tlabel\tnetwork\n31\tVermis_3\tn/a\n10\tInsula_L\tSalience\n20\tInsula_R\tSalience\n",
        "0   Unknown   0 0 0 0\n" + rows("{value}   {name}   120 18 134 0\n"),
        rows("{value} {name}\n"),
        "index\tlabel\tregion\n" + rows("{value}\tParcel_{value}\t{name}\n"),
        rows("{value} {name} 300{value}\n"),
        rows("IN{value}\t{name}\t{value}\n"),
        '0 0 0 0 0 0 0 "Clear Label"\n' + rows('{value} 255 0 0 1 1 1 "{name}"\n'),
        rows("{name}\n{value} 120 18 134 255\n"),
        "<atlas><data>" + rows('<label index="{value}" x="1">{name}</label>', range(3)) + "</data></atlas>",
        '<?xml version="1.0" encoding="ISO-8859-1"?><atlas>'
        + rows("<label><index>{value}</index><name>{name}</name></label>")
        + "</atlas>",
    ],
)
def test_every_form_gives_the_names_in_the_order_of_their_values(text, read):
    assert read(text) == NAMES


@pytest.mark.parametrize(
    "names", [["Cingulate Gyrus, anterior", "Cingulate Gyrus, posterior"], ["Vermis 3", "Area 44"]]
)
@pytest.mark.parametrize("line", ["{1}", '{0},"{1}"', "{0} {1}"])
def test_a_name_keeps_its_commas_spaces_and_numbers(line, names, read):
    assert read("\n".join(line.format(at, name) for at, name in enumerate(names, 1)), 2) == names


def test_scans_that_label_their_regions_are_named_by_value(read):
    assert read(rows("{value},{name}\n"), 2, ("31", "10")) == ["Vermis_3", "Insula_L"]
    assert read(rows("{value},{name}\n"), 2, ("Parcel_31", "Parcel_10")) == ["Vermis_3", "Insula_L"]
    assert read(rows("{name}\n"), 3, ("Parcel_1", "Parcel_2", "Parcel_3")) == NAMES
    assert read(rows("Parcel_{value}\n"), 3, tuple(NAMES)) == NAMES
    assert read(rows("{name}\n"), 3, tuple(NAMES[::-1])) == NAMES[::-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\n", "2 names, but atlas toy has 3"),
        ("", "0 names"),
        ("1\t2\n3\t4\n5\t6\n", "no column of names"),
        ("index,name\n", "no column of names"),
        ("<atlas>", "labels: "),
        ("index,name\n1,a\n1,b\n2,c\n", "one label value"),
    ],
)
def test_another_file_is_refused(text, message, read):
    with pytest.raises(ParcelleError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("file", "atlas", "regions", "first", "last"),
    [
        ("aal_labels.csv", "aal", 116, "Precentral_L", "Vermis_10"),
        ("ho_labels.csv", "ho", 110, "Left Thalamus", "Left Occipital Pole"),
        ("CC200_ROI_labels.csv", "cc200", 200, "Occipital_Mid_L 1", "Temporal_Sup_L 200"),
        ("4S156_labels.tsv", "4S156", 156, "LH_Vis_1", "Cerebellar_Region10"),
        ("glasser360_labels.txt", "glasser360", 360, "Right_V1", "Left_p24"),
        ("gordon333_labels.txt", "gordon333", 333, "L_Default_1", "R_VentralAttn_333"),
        ("power264_labels.txt", "power264", 264, "Uncertain_1", "Dorsal_attention_264"),
        ("schaefer100_orders.tsv", "schaefer100", 100, "LH_Vis_1", "RH_Default_pCunPCC_2"),
        (
            "schaefer100_orders.tsv",
            "schaefer100x17",
            100,
            "17Networks_LH_VisCent_ExStr_1",
            "17Networks_RH_TempPar_3",
        ),
    ],
)
def test_real_label_files_are_read(file, atlas, regions, first, last, shared):
    names = read_region_names(shared / "atlases" / file, Atlas(atlas, regions))
    assert (names[0], names[-1]) == (first, last)

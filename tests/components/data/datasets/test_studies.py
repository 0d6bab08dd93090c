import shutil
from itertools import permutations
from pathlib import Path

import pytest
from fixtures import layouts
from fixtures.exports import export
from PIL import Image

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingest import ingest, ingest_source
from glve_cedt.components.data.manifest import read_excluded, read_studies
from glve_cedt.infra.errors import InputError


def test_views_come_from_columns_or_from_the_images(team, workspace):
    by_column = ingest("studies", team("a,p,f1.png,l1.png,Clear.", "b,q,,.\\l2.png,Mass."), workspace)
    table = team("a;p;l1.png|f1.png;Clear.", "b;q;l2.png;Mass.", header="Study ID;Patient ID;Image paths;Findings")
    assert ingest("studies", table, workspace).fingerprint == by_column.fingerprint
    for row in ("a,p,l1.png,f1.png,Clear.", 'a,p,"l1.png, f1.png",,Clear.'):
        table = team(row, "b,q,l2.png,,Mass.", header="id,patient,image_1,image_2,report")
        assert ingest("studies", table, workspace).fingerprint == by_column.fingerprint
    assert [[image.view for image in s.images] for s in read_studies(by_column)] == [
        ["frontal", "lateral"],
        ["lateral"],
    ]


def test_a_table_may_come_in_its_folder_or_archive(team, workspace, tmp_path):
    table = team("a,p,f1.png,l1.png,Clear.")
    sources = (table, table.parent, shutil.make_archive(tmp_path / "packed", "zip", table.parent))
    assert len({ingest("studies", source, workspace).fingerprint for source in sources}) == 1


def test_a_patient_stays_together(team, workspace):
    rows = [f"s{n},p,f{n}.png,,Clear." for n in range(1, 6)]
    assert sorted(ingest("studies", team(*rows), workspace).splits.values()) == [0, 0, 5]
    assert ingest("studies", team(*rows, "s6,p,f6.png,,Clear.,Validation"), workspace).splits["val"] == 6


def test_a_spreadsheets_spelling_of_a_number_is_the_same_patient(team, workspace):
    manifests = {ingest("studies", team(f"a,{cell},f1.png,,Clear."), workspace).path for cell in ("007", "7", "7.0")}
    assert len(manifests) == 1


def test_each_bad_row_is_counted_with_its_reason(team, workspace):
    table = team(
        "held,1,f1.png,,Clear.,test",
        "leak,2,f1.bmp,,Clear.,train",
        ",3,f3.png,,Clear.",
        "nobody,,f4.png,,Clear.",
        "typo,5,f5.png,l55.png,Clear.",
        "blind,6,,,Clear.",
        "mute,7,f7.png,,.",
    )
    Image.open(table.parent / "f1.png").save(table.parent / "f1.bmp")
    manifest = ingest("studies", table, workspace)
    assert [study.id for study in read_studies(manifest)] == ["held"]
    assert {item.id: item.reason for item in read_excluded(manifest)} == {
        "leak": "duplicate image",
        "row 3": "no id",
        "nobody": "no patient",
        "typo": "image missing",
        "blind": "no image",
        "mute": "empty report",
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,p,f1.png,,Clear.,holdout", "line 2 has an unknown split"),
        ("a,p,,,Clear.", "no images"),
        ("a,p,x.png,,Clear.", "image missing"),
    ],
)
def test_a_useless_table_names_the_cause(team, workspace, row, cause):
    with pytest.raises(InputError, match=f"studies.csv.*{cause}"):
        ingest("studies", team(row), workspace)


def test_moved_data_keeps_its_fingerprint_and_gets_its_new_paths(team, workspace, tmp_path):
    table = team("a,p,f1.png,,Clear.")
    before = ingest("studies", table, workspace)
    after = ingest("studies", table.parent.rename(tmp_path / "moved") / table.name, workspace)
    assert after.fingerprint == before.fingerprint
    assert Path(read_studies(after)[0].images[0].uri).exists()


def test_letter_case_makes_no_second_patient_and_moves_no_other(team, workspace):
    alone = read_studies(ingest("studies", team("a,P01,f1.png,,Clear.", "b,q,f2.png,,Clear."), workspace))
    both = read_studies(
        ingest("studies", team("c,p01,f3.png,,Clear.", "a,P01,f1.png,,Clear.", "b,q,f2.png,,Clear."), workspace)
    )
    assert both[:2] == alone and (both[2].patient, both[2].split) == ("P01", alone[0].split)


def test_a_cell_that_says_there_is_no_value_is_empty(team, workspace):
    manifest = ingest(
        "studies", team("a,1,f1.png,NA,Clear.,NA", "b,2,f2.png,,#N/A", "c,NULL,f3.png,,Clear."), workspace
    )
    assert (manifest.rows, manifest.excluded) == (1, {"empty report": 1, "no patient": 1})


def test_ingestion_says_which_columns_it_used_and_warns_of_unread_images(team, workspace, caplog):
    caplog.set_level("INFO")
    table = team("a,1,f1.png,l1.png,f2.png,Clear.", header="Accession,MRN,PA,lat,oblique,Report")
    [study] = read_studies(ingest("studies", table, workspace))
    assert [image.view for image in study.images] == ["frontal", "lateral"]
    assert "lat (as lateral), Report. Ignored: oblique." in caplog.text and "column oblique names images" in caplog.text


def test_a_view_column_wins_over_the_pixels_and_joins_a_studys_rows(team, workspace, caplog):
    table = team("a,1,f1.png,LL,Clear.", "a,1,l1.png,AP,Clear.", header="id,patient,image,ViewPosition,report")
    [study] = read_studies(ingest("studies", table, workspace))
    assert [Path(image.uri).name for image in study.images] == ["l1.png", "f1.png"]
    assert "f1.png is stated to be lateral" in caplog.text


def test_labels_and_attributes_are_read_as_users_write_them(team, workspace):
    table = team(
        "a;1;f1.png;1;-1,0;Female;058Y;31.01.2021;North",
        "b;2;f2.png;no;;m;6 months;44230;",
        "c;3;f3.png;;;;;;",
        header="id;Fall;frontal;Pneumonia;Pleural Effusion;Gender;Age;Study Date;Hospital",
    )
    manifest = ingest_source(DataSource("studies", str(table), columns=("patient=fall",)), workspace)
    assert [(dict(study.labels), study.sex, study.age, study.date, study.site) for study in read_studies(manifest)] == [
        ({"pneumonia": "present", "pleural_effusion": "uncertain"}, "F", 58, "2021-01-31", "North"),
        ({"pneumonia": "absent"}, "M", 0.5, "2021-02-03", ""),
    ]
    assert manifest.excluded == {"empty report": 1}


def test_rows_that_disagree_vote_whatever_their_order(team, workspace):
    rows = ["a,1,f1.png,1,1,,F", "a,1,f1.png,0,0,1,M", "a,1,f1.png,1,,,"]
    header = "id,patient,frontal,edema,pneumonia,fracture,sex"
    for order in permutations(rows):
        manifest = ingest("studies", team(*order, header=header), workspace)
        [study] = read_studies(manifest)
        assert dict(study.labels) == {"edema": "present", "pneumonia": "uncertain", "fracture": "present"}
        assert (study.sex, manifest.counts["rows that disagree"]) == ("", 1)


@pytest.mark.parametrize("totals", ["Total,,,,2", "Grand total:,3,,,67%", ",,,,2"])
def test_a_row_of_totals_costs_no_label(team, workspace, totals):
    rows = [f"s{number},{number},f{number}.png,Clear.,{number % 2}" for number in (1, 2, 3)]
    studies = read_studies(ingest("studies", team(*rows, totals, header="id,patient,frontal,report,edema"), workspace))
    assert [dict(study.labels)["edema"] for study in studies] == ["present", "absent", "present"]


def test_one_stray_cell_among_labels_is_named_by_its_line(team, workspace):
    table = team("a,1,f1.png,Clear.,1", "b,2,f2.png,Clear.,ask", header="id,patient,frontal,report,edema")
    with pytest.raises(InputError, match="line 3: the column edema holds no label"):
        ingest("studies", table, workspace)


@pytest.mark.parametrize("cells", ["CT,,", "Axial,,", "Coronal,,", "RLO,,", "llo,,", "PA,CT,", "AP,DX,Abdomen"])
def test_what_a_row_calls_no_chest_film_is_left_out(team, workspace, cells):
    rows = "a,1,f1.png,Clear.,AP axial,CR,Chest", f"b,2,f2.png,Clear.,{cells}"
    manifest = ingest("studies", team(*rows, header="id,patient,image,report,view,modality,body part"), workspace)
    assert (manifest.rows, manifest.excluded) == (1, {"no frontal or lateral view": 1})


def test_the_headers_of_a_tables_dicom_files_count_as_in_a_folder(team, workspace):
    table = team("a,1,pa.dcm,,Imogen Marlowe has clear lungs.", "b,2,ct.dcm,,Clear.", "c,3,other.dcm,side.dcm,Clear.")
    first, second = layouts.cases(2)
    layouts.write_dicom(table.parent / "pa.dcm", first, 0)
    layouts.write_dicom(table.parent / "side.dcm", first, 1)
    layouts.write_dicom(table.parent / "other.dcm", second, 0)
    layouts.write_dicom(table.parent / "ct.dcm", second, 1, Modality="CT")
    manifest = ingest("studies", table, workspace)
    assert [study.report for study in read_studies(manifest)] == ["XXXX has clear lungs."]
    assert manifest.excluded == {"other modality": 1, "conflicting rows": 1}


def test_a_column_of_names_is_taken_out_of_the_reports(team, workspace):
    rows = "a,1,f1.png,Marlowe has clear lungs.,", "b,1,f2.png,Clear.,Marlowe", "c,2,f3.png,Not Ms Marlowe.,"
    table = team(*rows, header="id,patient,frontal,report,Surname")
    assert "Marlowe" not in str(read_studies(ingest("studies", table, workspace)))


def test_dates_whose_month_is_open_keep_their_year(team, workspace, caplog):
    table = team("a,1,f1.png,Clear.,03/04/2021", header="id,patient,frontal,report,date")
    assert read_studies(ingest("studies", table, workspace))[0].date == "2021"
    assert "day or month comes first" in caplog.text


@pytest.mark.parametrize(
    ("header", "columns", "cause"),
    [
        ("id,patient,frontal,Befund", (), "--column report=HEADER"),
        ("id,patient,frontal,mass", (), "line 2: the column mass holds no label"),
        ("id,patient,frontal,report", ("sex=Geschlecht",), "no such header. It has id"),
        ("id,patient,frontal,report", ("patent=id",), "patient"),
        ("id,patient,frontal,report", ("patient",), "NAME=HEADER"),
    ],
)
def test_a_column_that_cant_be_used_is_named(team, workspace, header, columns, cause):
    with pytest.raises(InputError, match=cause):
        ingest_source(DataSource("studies", str(team("a,1,f1.png,Clear.", header=header)), columns=columns), workspace)


def test_whole_reports_are_counted_shown_and_measured(team, glve_here, workspace):
    long = export("one line", "The lungs are clear. " * 20, "Normal chest.")
    rows = [f'{split},{split},f{n},,"{long}",{split}' for n, split in (("1.png", "train"), ("2.png", "val"))]
    table = team(*rows, "c,c,f3.png,,No mass.,test")
    done = glve_here("ingest", "studies", table, "--set=text.max_tokens=60", home=workspace.root)
    assert "findings: 3; headings: 2; impression: 2; indication: 2" in done.stdout
    before, after = done.stderr.split("as it is stored")
    assert "Okonkwo" in before and "Okonkwo" not in after
    assert "no de-identification" in after and "67% of the reports are cut" in after


def test_the_real_guangzhou_table_keeps_every_study(shared_data, workspace):
    manifest = ingest("studies", shared_data / "guangzhou" / "studies.csv", workspace)
    assert manifest.rows == manifest.counts["labels"] == 600

import pytest
from fixtures.exports import STYLES, SURNAMES, export
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.datasets.iu_xray import read_xml
from glve_cedt.components.data.datasets.listing import unpack
from glve_cedt.components.text.sections import section_text, split_sections

SENTENCES = (
    "The heart is enlarged.",
    "No pleural effusion or pneumothorax.",
    "Comparison with the lateral view shows no nodule.",
    "Findings are consistent with emphysema.",
    "There is compression of T12.",
    "Lungs: clear.",
    "A 1.5 cm nodule, as discussed above.",
    "The so-called azygos lobe is seen.",
)
paragraphs = st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=6).map(" ".join)


def words(text):
    return text.lower().split()


@given(st.sampled_from(list(STYLES)), paragraphs, paragraphs)
def test_every_house_style_gives_back_its_sections(style, findings, impression):
    sections = split_sections(export(style, findings, impression))
    assert list(map(words, sections[:3])) == list(map(words, (findings, impression, "Cough, rule out pneumonia")))


@given(paragraphs)
def test_text_without_headings_stays_whole(text):
    assert split_sections(text) == (text, "", "", False)


@given(
    st.lists(st.sampled_from(["FINDINGS", "impression:", "\n", " ", "Dr.", "signed", "-", "*"]) | st.text(max_size=5))
)
def test_any_text_is_split_without_an_error_or_a_line_break(parts):
    assert "\n" not in "".join(split_sections("".join(parts))[:3])


@pytest.mark.parametrize(
    ("report", "findings", "impression"),
    [
        ("INDICATION: Cough.\nIMPRESSION: No mass.", "", "No mass."),
        ("HISTORY: Cough.\n\nCHEST, TWO VIEWS: No mass.\n\nCONCLUSION: Normal.", "No mass.", "Normal."),
        ("HISTORY: Cough.\n\nThe lungs are clear.\n\nIMPRESSION: Normal.", "The lungs are clear.", "Normal."),
        ("FINDINGS AND IMPRESSION: No mass.", "", "No mass."),
        ("Findings: No mass. Impression: normal exam Electronically signed by Ada Okonkwo", "No mass.", "normal exam"),
        ("FINDINGS: Large pneumothorax, discussed with Dr. Vasquez at 10:15.", "Large pneumothorax.", ""),
        ("FINDINGS: No mass.\nNOTIFICATION: Nurse Vasquez knows.", "No mass.", ""),
        ("FINDINGS:\\.br\\No mass.\\.br\\IMPRESSION:\\.br\\Normal.", "No mass.", "Normal."),
        ("The lungs are clear. Dictated by Dr. Lindqvist on 3/4/21.", "The lungs are clear.", ""),
    ],
)
def test_reports_that_lack_a_heading_or_mix_in_paperwork(report, findings, impression):
    assert split_sections(report)[:2] == (findings, impression)


def test_a_column_for_the_impression_wins_and_both_sections_join_as_sentences():
    sections = split_sections("FINDINGS: No mass IMPRESSION: Old.", "Normal. Signed by A. Okonkwo")
    assert section_text(*sections[:2], "both") == "No mass. Normal."


@pytest.fixture(scope="module")
def iu_reports(shared_data, context_in, tmp_path_factory):
    workspace = context_in(tmp_path_factory.mktemp("iu")).workspace
    files = unpack(shared_data / "iu-xray" / "NLMCXR_reports.tgz", workspace).rglob("*.xml")
    return [report for report in map(read_xml, sorted(files)[::8]) if report.findings]


@pytest.mark.parametrize("style", STYLES)
def test_iu_xray_as_an_export_gives_back_its_findings_and_no_signer(iu_reports, style):
    read = [split_sections(export(style, report.findings, report.impression)) for report in iu_reports]
    same = sum(words(split.findings) == words(report.findings) for split, report in zip(read, iu_reports, strict=True))
    assert same >= 0.99 * len(iu_reports)
    assert not [name for name in SURNAMES if name.lower() in str(read).lower()]


@pytest.mark.parametrize("nothing", ["None.", "N/A", "See impression.", "Please see the impression below.", "As below"])
def test_a_section_that_only_points_to_another_is_empty(nothing):
    assert split_sections(f"Findings: {nothing} Impression: Left effusion.")[:2] == ("", "Left effusion.")
    assert split_sections(nothing, "Left effusion.")[:2] == ("", "Left effusion.")
    assert split_sections("FINDINGS: Left effusion. IMPRESSION: As above.")[:2] == ("Left effusion.", "")


@pytest.mark.parametrize(
    ("report", "findings", "impression"),
    [
        (
            "FINDINGS: Normal heart. No pneumothorax.\nIMPRESSION: Normal chest.\n\nADDENDUM: A tiny pneumothorax.",
            "Normal heart. A tiny pneumothorax.",
            "A tiny pneumothorax.",
        ),
        (
            " FINAL ADDENDUM\n ADDENDUM  A rib fracture.\n ______\n FINAL REPORT\n FINDINGS: No fracture. Lungs clear.",
            "Lungs clear. A rib fracture.",
            "",
        ),
        (
            "FINDINGS: A mass.\nAddendum Begins\nFindings: No mass.\nImpression: Normal.\nAddendum Ends\nIMP: Mass.",
            "No mass.",
            "Normal.",
        ),
        (
            "ADDENDUM:\nFINDINGS: No mass.\nIMPRESSION: Normal.\nFINDINGS: Mass.\nIMPRESSION: Mass.",
            "No mass.",
            "Normal.",
        ),
        (
            "FINDINGS: Pneumothorax and small effusion.\n*** ADDENDUM #1 ***\nThe pneumothorax is a skin fold.",
            "Small effusion. The pneumothorax is a skin fold.",
            "",
        ),
        ("IMPRESSION: Edema. ADDENDUM: The impression should read: no edema.", "", "No edema."),
        ("Left effusion. Addendum by Dr. Vasquez: No right effusion.", "Left effusion. No right effusion.", ""),
        ("FINDINGS: A mass. Edema. ADDENDUM: Wrong patient. The heart is normal.", "The heart is normal.", ""),
        ("FINDINGS: No mass. IMPRESSION: Normal. ADDENDUM: Results called to the ward.", "No mass.", "Normal."),
        ("FINDINGS: Scoliosis correction: rods are intact.", "Scoliosis correction: rods are intact.", ""),
    ],
)
def test_an_addendum_is_added_and_what_it_withdraws_is_gone(report, findings, impression):
    assert split_sections(report)[:2] == (findings, impression)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ('Edema.\n\n"Consult line for referrers: (555) 010-0199"', "Edema."),
        ("Edema. Write to xray@example.org or call 020 7946 0123.", "Edema."),
        ("1. EDEMA. 2. A MESSAGE WAS LEFT FOR VASQUEZ, ROSA AT 3:10 P.M.", "1. EDEMA."),
        ("Edema. Rosa Vasquez was made aware. Okonkwo, Ada paged.", "Edema."),
        ("Edema, Vasquez, Rosa informed by phone.", "Edema."),
        ("NEW PNEUMOTHORAX WAS DISCUSSED WITH VASQUEZ, ROSA.", "NEW PNEUMOTHORAX."),
        ("<ul><li>No <b>edema</b></li><li>A nodule of &lt;&nbsp;5 mm</li></ul>", "No edema. A nodule of < 5 mm"),
        ("\n--No edema\n--cardiomegaly", "No edema. cardiomegaly"),
        ("No edema\nCardiomegaly", "No edema. Cardiomegaly"),
        ("Edema.\nADVICE: CT for a mass.", "Edema."),
    ],
)
def test_only_what_is_said_of_the_image_stays(written, kept):
    assert split_sections(f"HISTORY: Cough\nOBSERVATION: {written}")[:3] == (kept, "", "Cough")


@pytest.mark.parametrize(
    "report",
    [
        r"FINDINGS: The heart is enlarged.\X0D\\X0A\No pneumothorax.",
        r"\H\FINDINGS:\N\The heart is enlarged.\.sp 2\\H\No\N\pneumothorax.",
        r"FINDINGS: The heart is enlarged.\r\nNo pneumothorax.",
        r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\b FINDINGS:\b0\par The heart is enlarged.\par No pneumothorax.\par}",
    ],
)
def test_hl7_escapes_and_rtf_lose_no_letter(report):
    assert split_sections(report).findings == "The heart is enlarged. No pneumothorax."

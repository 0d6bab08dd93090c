import base64
import io
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from fixtures.pages import assert_fits
from fixtures.ward import assess, audit_of, conventional, seeded, ward
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.finding_scores import FindingScorer, Tally
from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.evaluation.titles import TITLES
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.reporting.account import account_text
from glve_cedt.components.reporting.audit_account import audit_account, audit_grade, blind_sentence
from glve_cedt.components.reporting.page import pictures, render_page
from glve_cedt.components.reporting.page_content import (
    AuditPage,
    GalleryItem,
    Heading,
    RunPage,
    SeedResult,
    choose_gallery,
    outcomes_of,
    passages,
)
from glve_cedt.components.reporting.run_account import run_account
from glve_cedt.components.writer.pretraining_scores import ExtractorScores

MARKUP = "<script>document.title = 'ran'</script> {{ 7 * 7 }} <img src=x>"


def scorer_of(studies, reports):
    return FindingScorer.of(studies, conventional(reports), None, resamples=100)


@pytest.fixture(scope="module")
def run(scored, studies, perfect, flawed):
    random = np.random.default_rng(0)
    evaluations = {0: scored(flawed), 1: scored(perfect)}
    curves = {"train_loss": [3, 2, 1], "val_loss": [3, float("nan"), 2], "val_bleu_4": [0.1, 0.2, 0.3]}
    views = [
        View(view, 0, np.asarray(draw_phantom(random, [], view, 64)), random.random((4, 4)), (0.25, 0.5, 0.75, 1))
        for view in ("frontal", "lateral")
    ]
    outcomes = {"cardiomegaly": "found", "nodule": "unmentioned", "calcification": "invented"}
    item = GalleryItem(
        "s1<b>", views, "Cardiomegaly. A nodule. No edema.", f"Cardiomegaly. Calcification. {MARKUP}", outcomes
    )
    pretraining = ExtractorScores({"Mass": 0.812, "Hernia": None}, {"Mass": 31, "Hernia": 0}, 40, 0.625, 0.45)
    tally = Tally.of(scorer_of([study for study in studies if study.split == "test"], flawed))
    return RunPage(
        heading=Heading("A run", "glve-cedt/3", "a1b2" * 8, synthetic=True, written=date(2026, 1, 2)),
        account=run_account(tally, "test", "conventional", {"conventional": summarise(evaluations, 0)}),
        seeds={
            seed: SeedResult(curves, {"bleu_4": 0.8261}, 1.5, 1.75, [[0.2, 0.3, 0.567]] * 2) for seed in evaluations
        },
        best_seed=0,
        gallery=[item],
        pretraining=pretraining,
        pretraining_curves={"val_loss": [0.4, 0.3]},
    )


def test_in_a_browser(browser, run, scored, flawed, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render_page(run), encoding="utf-8")
    requests, messages = [], []
    page = browser.new_page(offline=True)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(path.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert messages == []
    assert page.title() == "A run (synthetic data)"
    assert page.inner_text("h2") == "The model reads the image, with limits"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10
    assert page.locator(".report").all_inner_texts() == [run.gallery[0].reference, run.gallery[0].generated]
    marked = [page.locator(f".report .{outcome}").all_inner_texts() for outcome in ("found", "unmentioned", "invented")]
    assert marked == [["Cardiomegaly"] * 2, ["nodule"], ["Calcification"]]
    assert "GLVE's heat map, of no one finding" in page.locator("article figcaption").all_inner_texts()
    assert all(figure in page.text_content("#pretraining") for figure in ("0.812", "n/a", "62.5%", "45%"))

    frame, box = (page.locator(selector).first.bounding_box() for selector in (".frame", ".box"))
    assert (box["x"] - frame["x"], box["y"] - frame["y"], box["width"]) == pytest.approx(
        (frame["width"] / 4, frame["height"] / 2, frame["width"] / 2), abs=1
    )
    assert page.inner_text("#origin") == f"Model glve-cedt/3 · MLflow run {'a1b2' * 8} · written on 2026-01-02"
    for said in ("BLEU-4 of the drafts, on validation", "BLEU-4, validation", "0.8261", "0.567"):
        assert said in page.inner_text("#training")
    best = scored(flawed)
    bound = f"{best.margins['shuffled']['clinical_micro_f1'].lower_bound:+.3f}"
    assert bound in page.inner_text("#verdict") and bound in page.inner_text("#scores")
    heart = best.per_finding["cardiomegaly"]
    row = page.locator("#counts tr", has_text="Cardiomegaly")
    assert row.locator("[data-label=Denied]").inner_text() == str(heart.support - heart.matched) != "0"
    assert "s1<b>" in page.inner_text("article")

    assert_fits(page)
    assert page.locator("[data-label=Shuffled]").first.is_visible()


def test_a_score_has_one_unit_and_one_interval_wherever_it_stands(browser, run):
    random = seeded(2)
    studies = [replace(study, site=MARKUP * (study.age > 50) or "North") for study in ward(random, 400)]
    studies = [replace(study, id=f"{row:04}") for row, study in enumerate(studies)]
    audit = audit_of(studies, assess(random, studies), by=("sex", "site"))
    account = audit_account(audit, "grounded", {"seen in training": 3}, {"turned": 1})
    page = browser.new_page(offline=True)
    page.set_content(render_page(AuditPage(replace(run.heading, title="An audit", synthetic=False), account, audit)))
    for tile, score in {
        "Found": "stated_recall",
        "Denied": "false_denial_rate",
        "False alarms": "false_alarm_share",
    }.items():
        figures = page.locator(".tiles tr", has_text=tile).locator("td").all_inner_texts()[:2]
        assert page.locator("#scores tr", has_text=TITLES[score]).locator("td").all_inner_texts()[:2] == figures
        assert all(figure.endswith("%") and figure in account_text(account) for figure in figures)
    assert page.title() == "An audit" and MARKUP in page.inner_text("#subgroups")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert "Left out: seen in training: 3. The input check's warnings: turned: 1." in page.inner_text("#verdict")
    assert f"{audit.findings['edema']['auroc_low']:.3f}–" in page.inner_text("#findings")
    assert_fits(page)


def test_an_audits_colour_follows_its_rules_and_no_missing_column_improves_it():
    random = seeded(5)
    studies, by = ward(random, 300), ("age", "sex", "projection")
    good = assess(random, studies, lambda study, has: 7 * has - 2)
    assert audit_grade(audit_of(studies, good, by)).colour == "green"
    ageless = audit_grade(audit_of([replace(study, age=None) for study in studies], good, by))
    assert (ageless.colour, ageless.reasons) == ("amber", ["It was not checked by age."])
    alarming = audit_grade(audit_of(studies, assess(random, studies, lambda study, has: 7 * has + 1), by))
    assert alarming.colour == "red" and "of the studies with no known finding" in alarming.reasons[0]


def test_an_unassessed_finding_is_no_win_and_a_small_group_is_named():
    random = seeded(6)
    studies = ward(random, 300)
    studies[0] = replace(studies[0], age=5)
    silent = [replace(one, states=one.states | {"edema": "not_assessed"}) for one in assess(random, studies)]
    audit = audit_of(studies, silent, ["age"])
    assert audit.findings["edema"][
        "beats_blind"
    ] is None and "2 of 2 findings. It doesn't assess pulmonary edema" in blind_sentence(audit)
    assert audit.not_compared == {"age": ["0-17"]}


def test_a_bare_run_says_what_it_lacks(run, scored):
    studies, reports = [Study("0", "0", "test", (), "Clear lungs.")], {"0": "Clear lungs."}
    summaries = {"conventional": summarise({0: scored(reports, studies)}, 0)}
    account = run_account(Tally.of(scorer_of(studies, reports)), "test", "conventional", summaries)
    html = render_page(RunPage(replace(run.heading, synthetic=False), account, {0: SeedResult()}, 0))
    for said in ("no standard deviation", "CIDEr: unavailable", "last encoder level", "no images"):
        assert said in html
    assert not any(word in html for word in ("<img", "Clear lungs", ">None<", "Synthetic"))


def test_the_crop_and_the_heat_follow_the_spot():
    image, heat = np.zeros((40, 80), np.uint8), np.zeros((2, 2))
    image[:20, 40:], heat[1, 0] = 255, 9

    def decoded(uri):
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("L"))

    _, heat_map, crop = (decoded(shown.uri) for shown in pictures(View("frontal", 0, image, heat, (0.5, 0, 1, 0.5))))
    assert crop.mean() > 240 and heat_map[-1, 0] > 100 > heat_map[0, 0]


def test_the_gallery_takes_each_kind_in_turn():
    kinds = {
        "denied": ("No edema.", "Edema."),
        "invented": ("Edema.", "No mass."),
        "unmentioned": ("No mass.", "Edema."),
    }
    kinds["found"] = ("Edema.", "Edema.")
    pairs = {f"normal{index}": ("No mass.", "No mass.") for index in range(50)}
    pairs |= {f"{kind}{index}": pair for kind, pair in kinds.items() for index in range(2)}
    studies = [Study(id, id, "test", (), reference) for id, (_, reference) in pairs.items()]
    rows = choose_gallery(studies, scorer_of(studies, {id: generated for id, (generated, _) in pairs.items()}), 12)
    assert [studies[row].id.rstrip("0123456789") for row in rows] == [*kinds, "normal"] * 2 + ["normal"] * 2


@given(
    st.lists(st.sampled_from(["no ", "hydropneumothorax ", "İ", "heart ", "enlarged", ". ", "<", "\n"])).map("".join)
)
def test_highlighting_keeps_the_text(text):
    assert "".join(passage.text for passage in passages(text, {"pneumothorax": "found"}, None)) == text


def test_a_finding_of_the_impression_alone_is_not_shown_as_invented():
    study = Study("1", "1", "test", report="The heart size is normal.", impression="Pneumonia.")
    assert outcomes_of(scorer_of([study], {"1": "Pneumonia."}), 0) == {"pneumonia": "found"}

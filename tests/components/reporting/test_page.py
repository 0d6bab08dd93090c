import base64
import io
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from fixtures.ward import assess, audit_of, seeded, ward
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright

from glve_cedt.components.data.datasets.phantoms import draw_phantom
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.reports.summary import summarise
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.reporting.page.figures import pictures
from glve_cedt.components.reporting.page.gallery import Agreement, choose_gallery, true_findings
from glve_cedt.components.reporting.page.records import (
    AuditPage,
    GalleryItem,
    Origin,
    RunPage,
    SeedResult,
)
from glve_cedt.components.reporting.page.render import render_page
from glve_cedt.components.writer.pretraining_scores import ExtractorScores

MARKUP = "<script>document.title = 'ran'</script> {{ 7 * 7 }} <img src=x>"
NOTHING_CUT_OFF = "[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)"


@pytest.fixture(scope="module")
def run(scored, perfect, flawed):
    random = np.random.default_rng(0)
    evaluations = {0: scored(flawed), 1: scored(perfect)}
    curves = {"train_loss": [3, 2, 1], "val_loss": [3, float("nan"), 2], "val_bleu_4": [0.1, 0.2, 0.3]}
    views = [
        View(view, 0, np.asarray(draw_phantom(random, [], view, 64)), random.random((4, 4)), (0.25, 0.5, 0.75, 1))
        for view in ("frontal", "lateral")
    ]
    reference, truth = "Cardiomegaly. A nodule. No edema.", frozenset({"cardiomegaly", "lung_lesion"})
    item = GalleryItem("s1<b>", views, reference, truth, f"Cardiomegaly. Pneumothorax. {MARKUP}")
    pretraining = ExtractorScores({"Mass": 0.812, "Hernia": None}, {"Mass": 31, "Hernia": 0}, 40, 0.625, 0.45)
    return RunPage(
        origin=Origin("glve-cedt/3", "a1b2" * 8, date(2026, 1, 2)),
        title="A run",
        variant="glve-cedt",
        preset="tiny",
        synthetic=True,
        published_split=False,
        seeds={
            seed: SeedResult(one, curves, {"bleu_4": 0.8261}, 1.5, 1.75, [[0.2, 0.3, 0.567]] * 2)
            for seed, one in evaluations.items()
        },
        summary=summarise(evaluations, 0),
        gallery=[item],
        pretraining=pretraining,
        pretraining_curves={"val_loss": [0.4, 0.3]},
    )


def test_in_a_browser(chromium, run, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render_page(run), encoding="utf-8")
    requests, messages = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert messages == []
        assert page.title() == "A run (synthetic data)"
        assert page.inner_text("h2") == "On findings, the model beats the blind baselines"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10
        assert page.locator(".report").all_inner_texts() == [run.gallery[0].reference, run.gallery[0].generated]
        marked = [
            page.locator(f".report .{outcome}").all_inner_texts() for outcome in ("matched", "missed", "invented")
        ]
        assert marked == [["Cardiomegaly"] * 2, ["nodule"], ["Pneumothorax"]]
        assert "0.567" in page.inner_text("#levels")
        assert all(figure in page.inner_text("#pretraining") for figure in ("0.812", "n/a", "62.5%", "45.0%"))

        frame, box = (page.locator(selector).first.bounding_box() for selector in (".frame", ".box"))
        assert (box["x"] - frame["x"], box["y"] - frame["y"], box["width"]) == pytest.approx(
            (frame["width"] / 4, frame["height"] / 2, frame["width"] / 2), abs=1
        )
        assert page.inner_text("#origin") == f"Model glve-cedt/3 · MLflow run {'a1b2' * 8} · written on 2026-01-02"
        for said in ("BLEU-4 of the drafts, on validation", "BLEU-4, validation", "0.8261", "BLEU-4, test"):
            assert said in page.inner_text("#training")
        best = run.seeds[0].evaluation
        bound = best.margins["shuffled"]["clinical_micro_f1"].lower_bound
        assert f"{bound:+.3f}" in page.inner_text("#verdict") and f"{bound:+.4f}" in page.inner_text("#scores")
        heart = best.per_finding["cardiomegaly"]
        table = [row.split("\t") for row in page.locator("#findings tr").all_inner_texts()]
        assert table[1][table[0].index("Missed")] == str(heart.support - heart.matched) != "0"
        assert "s1<b>" in page.inner_text("#missed + article")

        assert page.evaluate(NOTHING_CUT_OFF)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate(NOTHING_CUT_OFF)
        assert page.locator("[data-label=Shuffled]").first.is_visible()


def test_an_audit_in_a_browser(chromium, run, tmp_path):
    random = seeded(2)
    studies = [replace(study, site=MARKUP * (study.age > 50) or "North") for study in ward(random, 400)]
    assessments = assess(random, studies, lambda study, has: 3 * has * (study.sex == "M"))
    audit = audit_of(studies, assessments, by=("sex", "site"))
    shown = AuditPage(run.origin, "An audit", False, "grounded", audit, {"seen in training": 3}, {"turned": 1}, True)
    (path := tmp_path / "report.html").write_text(render_page(shown), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.goto(path.as_uri())
        assert page.inner_text("h2").startswith("The model reads the image, but not")
        assert page.title() == "An audit" and MARKUP in page.inner_text("#subgroups")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert page.inner_text("#left-out") == "Left out: seen in training: 3. Scored with a warning: turned: 1."
        assert "F against M: Mean AUROC" in page.inner_text(".gaps")
        assert f"{audit.findings['edema']['auroc_low']:.2f}–" in page.inner_text("#findings")
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") == width and page.evaluate(NOTHING_CUT_OFF)


def test_a_bare_run_says_what_it_lacks(run, scored):
    evaluation = scored({"0": "Clear lungs."}, [Study("0", "0", "test", (), "Clear lungs.")])
    seeds, summary = {0: SeedResult(evaluation)}, summarise({0: evaluation}, 0)
    html = render_page(replace(run, synthetic=False, seeds=seeds, summary=summary, gallery=[], pretraining=None))
    for said in ("no standard deviation", "CIDEr: unavailable", "Not comparable", "last encoder level", "no images"):
        assert said in html
    assert not any(word in html for word in ("<img", "Clear lungs", "None", "Synthetic"))


def test_the_crop_and_the_heat_follow_the_spot():
    image, heat = np.zeros((40, 80), np.uint8), np.zeros((2, 2))
    image[:20, 40:], heat[1, 0] = 255, 9

    def decoded(uri):
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("L"))

    shown = pictures(View("frontal", 0, image, heat, (0.5, 0, 1, 0.5)))
    assert decoded(shown.crop).mean() > 240
    assert decoded(shown.heat_map)[-1, 0] > 100 > decoded(shown.heat_map)[0, 0]


def test_the_gallery_takes_each_kind_in_turn():
    kinds = {"missed": ("Clear.", "Edema."), "invented": ("Edema.", "Clear."), "matched": ("Edema.", "Edema.")}
    pairs = {f"normal{index}": ("Clear.", "Clear.") for index in range(50)}
    pairs |= {f"{kind}{index}": pair for kind, pair in kinds.items() for index in range(2)}
    studies = [Study(id, id, "test", (), reference) for id, (_, reference) in pairs.items()]
    chosen = choose_gallery({id: generated for id, (generated, _) in pairs.items()}, studies, 10)
    assert [study.id.rstrip("0123456789") for study in chosen] == [*kinds, "normal"] * 2 + ["normal"] * 2


@given(
    st.lists(st.sampled_from(["no ", "hydropneumothorax ", "İ", "heart ", "enlarged", ". ", "<", "\n"])).map("".join)
)
def test_highlighting_keeps_the_text(text):
    passages = Agreement.of(text, frozenset({"pneumothorax"}), None).passages(text)
    assert "".join(passage.text for passage in passages) == text


def test_a_finding_of_the_impression_alone_is_not_shown_as_invented():
    study = Study("1", "1", "test", report="The heart size is normal.", impression="Pneumonia.")
    assert Agreement.of("Pneumonia.", true_findings(study, None), None).outcomes == {"pneumonia": "matched"}

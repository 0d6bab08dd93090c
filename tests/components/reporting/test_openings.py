"""The first screen of each page, on a phone and on a desktop, holds what decides. So do the terminal and the card."""

import re
from dataclasses import replace

import numpy as np
import pytest
from baseline.made_up_log import FINDINGS, made_up_log
from fixtures.pages import assert_fits, assert_opens_with
from fixtures.reviews import reviewed
from fixtures.ward import assess, audit_of, grounded, seeded, ward

from glve_cedt.components.adaptation import NO_LABELS, NOT_ASSESSED, RECALIBRATED, Adjustment
from glve_cedt.components.data.records import as_labels
from glve_cedt.components.evaluation.comparison import clear_changes
from glve_cedt.components.evaluation.finding_scores import FindingScorer
from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.monitoring.logged_studies import STATES
from glve_cedt.components.reader.assessment import Abilities
from glve_cedt.components.reader.description import Profile
from glve_cedt.components.release.gate import GateCheck
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.reporting.account import account_text, opening_markdown
from glve_cedt.components.reporting.audit_account import BeforeAndAfter, adaptation_account, audit_account
from glve_cedt.components.reporting.page import render_adaptation, render_page, render_review
from glve_cedt.components.reporting.page_content import (
    AuditPage,
    GalleryItem,
    Heading,
    RunPage,
    SeedResult,
    choose_gallery,
    outcomes_of,
    reference_of,
)
from glve_cedt.components.reporting.review_account import review_account
from glve_cedt.components.reporting.run_account import run_account
from glve_cedt.components.text.finding_names import INCIDENTAL, MOST_URGENT_FIRST

HEADING = Heading("glve-cedt/3 on a hospital's studies", "glve-cedt/3", "a1b2" * 8, False, ["A warning of some length"])
ATTRIBUTES = ("age", "sex", "projection")
OTHERS = sorted({*MOST_URGENT_FIRST, *INCIDENTAL} - {*FINDINGS, "nodule", "mass", "infiltration"})


def good(study, has):
    return 7 * has - 2


def never_decides(findings, predictions, state="indeterminate"):
    return [grounded(one.id, one.probabilities, one.states | dict.fromkeys(findings, state)) for one in predictions]


def scorer_of(studies, predictions):
    return FindingScorer.of(studies, predictions, None, resamples=200)


def gallery_of(studies, predictions):
    scorer, view = (
        scorer_of(studies, predictions),
        View("frontal", 0, np.zeros((8, 8), np.uint8), np.eye(2), (0, 0, 1, 1)),
    )
    return [
        GalleryItem(
            studies[row].id, [view], reference_of(studies[row]), predictions[row].report, outcomes_of(scorer, row)
        )
        for row in choose_gallery(studies, scorer, 12)
    ]


@pytest.fixture
def opened(browser):
    """Shows an account's page. It must open with these texts in this colour, which the other renderings have too."""
    page = browser.new_page(offline=True)

    def opened(account, html, colour, *texts):
        page.set_content(html)
        assert page.get_attribute("#verdict", "class") == colour
        assert_opens_with(page, *texts)
        for link in page.locator("nav a").all():
            assert page.inner_text(f"{link.get_attribute('href')} h2") == link.inner_text()
        assert page.locator("img").count() == page.locator("figure:has(figcaption) img").count()
        for rendering in (account_text(account), opening_markdown(account)):
            words = " ".join(re.sub(r"[\\`]", "", rendering).split())
            assert [text for text in texts if text not in words] == []
        assert_fits(page)
        return page

    yield opened
    page.close()


@pytest.fixture(scope="module")
def patients():
    return ward(seeded(5), 300)


def run_page(studies, predictions):
    audit = audit_of(studies, predictions)
    account = run_account(audit.tally, "test", "grounded", {"grounded": summarise({0: audit}, 0)})
    page = RunPage(HEADING, account, {0: SeedResult()}, 0, gallery=gallery_of(studies, predictions))
    return account, render_page(page)


def test_a_good_run(opened, patients):
    opened(*run_page(patients, assess(seeded(0), patients, good)), "green", "The model reads the image", "It finds")


def test_a_bad_run_names_what_it_never_finds_and_soon_shows_an_example(opened, patients):
    """It has as many findings as a real one."""
    also = [as_labels({OTHERS[row % 29]: "present"}) for row in range(len(patients))]
    studies = [replace(study, labels=study.labels + own) for study, own in zip(patients, also, strict=True)]
    predictions = never_decides(["edema"], assess(seeded(0), patients, lambda study, has: 0.5 * has))
    page = opened(
        *run_page(studies, predictions),
        "red",
        "The model fails on these studies",
        "cardiomegaly (",
        "It never finds 30 of the 32 findings in these studies: pneumothorax,",
    )
    page.set_content(run_page(studies, predictions)[1])
    assert page.locator("article").first.bounding_box()["y"] < 2.5 * 844


def audit_page(studies, predictions, by=()):
    audit = audit_of(studies, predictions, by)
    account = audit_account(audit, "grounded", {}, {})
    return account, render_page(AuditPage(HEADING, account, audit, gallery_of(studies, predictions)))


def test_a_good_audit_with_subgroups(opened, patients):
    scope = "Only pulmonary edema, pleural effusion and cardiomegaly were labelled"
    page = opened(
        *audit_page(patients, assess(seeded(1), patients, lambda study, has: 5 * has - 1), ATTRIBUTES),
        "green",
        scope,
        "Mean AUROC: ",
    )
    assert "shows a gap, which doesn't rule one out" in page.inner_text("#subgroups")


def test_an_audit_with_a_gap_between_groups(opened, patients):
    predictions = assess(seeded(2), patients, lambda study, has: 3 * has * (study.sex == "M"))
    page = opened(*audit_page(patients, predictions, ATTRIBUTES), "red", "The model fails on these studies")
    assert "It doesn't work equally for all groups by sex." in page.inner_text("#points")
    assert "Found, pulmonary edema, by sex: worse for F than for M" in page.inner_text("#subgroups")


def test_an_audit_of_one_label_names_the_false_alarms_that_it_cant_call_invented(opened, patients):
    studies = [replace(study, labels=study.labels[1:2]) for study in patients]
    predictions = never_decides(["cardiomegaly"], assess(seeded(3), patients, good), "possible")
    normal = sum(study.labels == (("edema", "absent"),) for study in studies)
    page = opened(
        *audit_page(studies, predictions),
        "red",
        "Only pulmonary edema was labelled",
        f"It states cardiomegaly ({normal})",
        "not labelled, so they don't count as invented",
    )
    groups = page.locator("#examples h3").all_inner_texts()
    assert "Studies with a stated finding that their labels don't cover" in groups and "none stated" not in str(groups)


def decision(outcome, passed):
    checks = [GateCheck("clinical_loss", passed, 0.1, 0, "its lead over the champion is 0.100, and the floor is 0.000")]
    studies = {"count": 90, "source": "the site's patients that were kept back"}
    return Decision("glve-cedt/4", outcome, f"It was {outcome}.", "glve-cedt/3", None, studies, checks).to_json()


def adaptation_page(studies, before, after, lost=(), decided=None):
    changes = clear_changes(scorer_of(studies, before), scorer_of(studies, after))
    result = BeforeAndAfter(
        "glve-cedt/3", audit_of(studies, before), audit_of(studies, after), changes, Abilities(set(lost))
    )
    done = {name: Adjustment(RECALIBRATED, 40, 0) for name in FINDINGS}
    done |= dict.fromkeys(lost, Adjustment(NOT_ASSESSED, 0, 10, NO_LABELS))
    account = adaptation_account(result, done, "", 200, {}, decided)
    return account, render_adaptation(HEADING, account, result)


@pytest.fixture(scope="module")
def weak_and_strong(patients):
    return assess(seeded(4), patients, lambda study, has: has), assess(seeded(4), patients, good)


def test_an_adaptation_that_only_gains(opened, patients, weak_and_strong):
    shown = adaptation_page(patients, *weak_and_strong, decided=decision("promoted", passed=True))
    page = opened(
        *shown, "green", "It has passed the gate", "Better: pulmonary edema, AUROC", "Worse: nothing", "Lost: nothing"
    )
    assert re.search(r"AUROC 0\.\d+ → [01]\.\d+ \(by \+0\.\d+ to \+0\.\d+\)", page.inner_text("#points"))
    assert "against glve-cedt/3, the champion at that time, on 90 studies" in page.inner_text("#gate")


def test_an_adaptation_that_loses_findings_is_not_green(opened, patients, weak_and_strong):
    shown = adaptation_page(patients, *weak_and_strong, lost=OTHERS[:33])
    opened(*shown, "amber", "Release it only if you can accept the loss of 33 findings", "no longer assesses 33 (")


def test_an_adaptation_that_the_gate_refuses(opened, patients, weak_and_strong):
    shown = adaptation_page(patients, *weak_and_strong[::-1], decided=decision("refused", passed=False))
    page = opened(
        *shown, "red", "Don't release it", "Better: nothing", "Worse: pulmonary edema, AUROC", "Lost: nothing"
    )
    assert "FAILED: its lead over glve-cedt/3 is 0.100, and the floor is 0.000." in page.inner_text("#gate")


def review_page(logged, truth, **options):
    review = reviewed(logged, truth, **options)
    account = review_account(review)
    return account, render_review(HEADING, account, review, with_patient_data=True)


def test_a_quiet_monitor(opened):
    logged, truth = made_up_log(seeded(6), 600)
    profiles = {"a": Profile(500, tuple(logged.features.mean(axis=0)), {}, age=55)}
    headline = "No alarm, and the model agrees with the signed reports"
    shown = review_page(logged, truth, profiles=profiles)
    opened(*shown, "green", headline, "Of 3 windows of 100 studies, none drifted", "the model found", "What to do next")


def test_a_monitor_with_a_changed_scanner_and_a_broken_bound(opened):
    logged, truth = made_up_log(seeded(7), 600)
    logged.facts.loc[(np.arange(600) >= 500) & (logged.facts["station"] == "DX2"), "brightness"] -= 0.1
    logged.states[truth[:, 2] & (np.arange(600) % 2 == 0), 2] = STATES.index("absent")
    page = opened(
        *review_page(logged, truth),
        "red",
        "Alarm: the images have changed and the model breaks a bound",
        "Studies 501 to 600, of 2026-02-09 to 2026-02-15, differ from the baseline's 300",
        "On DX2, the mean grey level went from",
        "true ones are denied, and the bound is 10%",
        "Ask what was changed on DX2",
    )
    moved = page.locator("#windows > .plots figcaption").all_inner_texts()
    assert "The shift of the grey levels on DX2, in standard deviations" in moved and "CR1" not in str(moved)
    assert "pleural effusion" in page.locator("#disagreements [data-label='The model denied']").all_inner_texts()


def test_a_monitor_flags_a_finding_that_the_model_never_finds(opened):
    logged, truth = made_up_log(seeded(8), 400)
    truth[:, 1], logged.states[:, 1] = np.arange(400) < 7, STATES.index("indeterminate")
    texts = "misses every case of pulmonary edema (0 of 7)", "Don't rely on the model for pulmonary edema"
    opened(*review_page(logged, truth), "amber", "No alarm, but the model misses every case of pulmonary edema", *texts)


def test_a_few_signed_reports_dont_make_a_monitor_green():
    logged, truth = made_up_log(seeded(6), 600)
    profiles = {"a": Profile(500, tuple(logged.features.mean(axis=0)), {}, age=55)}
    account = review_account(reviewed(logged, truth[:5], profiles))
    assert account.colour == "amber" and "too few signed findings" in account.headline


def test_a_monitors_page_for_a_shared_server_names_no_study():
    review = reviewed(*made_up_log(seeded(6), 400))
    pages = (render_review(HEADING, review_account(review), review, with_data) for with_data in (True, False))
    assert [f"{review.disagreements[0].study}, 2026" in html for html in pages] == [True, False]

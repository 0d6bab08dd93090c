"""From `glve predict --log` to an alarm, on phantoms from two scanners."""

import json
from pathlib import Path

import numpy as np
import pytest
from fixtures import layouts
from fixtures.pages import assert_fits
from playwright.sync_api import sync_playwright

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom, phantom_report
from glve_cedt.flows.monitor import monitor

pytestmark = pytest.mark.usefixtures("prefect")

SIZES = ["monitor.baseline=80", "monitor.window=40"]
SCANNERS = ("CR1", "<b>=DX2")


def test_a_darker_scanner_raises_an_alarm_and_the_signed_reports_are_joined(
    small_model, run_glve, workspace, registry_of, chromium, tmp_path
):
    model, random, studies, reports = f"--model={small_model.exported}", np.random.default_rng(0), [], []
    assert monitor(return_state=True).name == "Skipped"
    for number in range(160):
        findings = [name for name in PHANTOM_FINDINGS if random.random() < 0.3]
        gamma = 1.5 if number >= 120 and number % 2 else 1
        image = draw_phantom(random, findings, "frontal", 128).point(
            [round(255 * (grey / 255) ** gamma) for grey in range(256)]
        )
        image.save(tmp_path / f"{number}.png")
        known = {
            "Accession": f"{number + 1:05}",
            "patient": f"P{number}",
            "date": f"{1 + number % 20:02}.{1 + number // 20:02}.2026",
        }
        studies.append({"id": f"s{number}", "frontal": f"{number}.png", "scanner": SCANNERS[number % 2], **known})
        reports.append(
            {"AccNo": number + 1, "MRN": f"p{number}", "Report": f"FINDINGS: {phantom_report(random, findings)}"}
        )
    reports[0]["MRN"], reports[1]["Report"], reports[2]["Report"] = (
        "another",
        "",
        "Pneumothorax. Cardiomegaly. A nodule. Pleural effusion.",
    )
    layouts.write_table(tmp_path / "studies.csv", studies[::-1])
    layouts.write_table(tmp_path / "signed.csv", [*reports[:150], reports[3] | {"Report": "Edema."}])
    run_glve("predict", "--studies", tmp_path / "studies.csv", "--log", model)

    options = [f"--reports={tmp_path / 'signed.csv'}", "--column=accession=AccNo", *(f"--set={size}" for size in SIZES)]
    found = json.loads(run_glve("monitor", model, *options, "--json").stdout)
    assert (found["n"], found["drift"], [window["drift"] for window in found["windows"]]) == (160, True, [False, True])
    assert found["alarms"][0] == f"From 2026-07-01 to 2026-08-20: The images have changed on {SCANNERS[1]}."
    assert (found["with_reports"], found["unsigned"]) == (147, 12)
    assert found["left_out"] == {"report of another patient": 1, "conflicting reports": 1}
    assert found["findings"]["cardiomegaly"]["auroc"] > 0.8 and list(found["slices"]["station"]) == sorted(SCANNERS)
    [row] = (row for row in layouts.read_rows(Path(found["disagreements"])) if row["study"] == "3")
    assert "pneumothorax (not assessed)" in row["missed"] and "“Pneumothorax.”" in row["signed"]
    assert "Of the signed findings, the model found" in found["verdict"]
    assert len(registry_of(workspace).client.get_metric_history(found["run_id"], "window_brightness")) == 2
    assert monitor(str(small_model.exported), overrides=SIZES, return_state=True).name == "Drifted"

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.goto(Path(found["page"]).as_uri())
        assert page.inner_text("h2").startswith("Alarm: the images") and SCANNERS[1] in page.inner_text("#points")
        assert all(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)"))
        assert_fits(page)

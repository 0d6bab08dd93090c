"""Checks that the demo, with its defaults, has learned to read the phantoms. Usage: check_demo.py RESULT.json"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np

import glve_cedt
from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.evaluation.labeller import stated


def check_scores(result):
    assert result["synthetic"] and result["model"] == "glve-cedt-demo"
    assert result["pretraining"]["auroc_cardiomegaly"] > 0.9
    for baseline in result["baselines"].values():
        assert result["test"]["clinical_micro_f1"]["mean"] > baseline["clinical_micro_f1"] + 0.3
    assert all(seed["val_loss"] < seed["val_loss_shuffled"] for seed in result["seeds"])
    grounded, reader = result["grounded"], result["reader"]["test"]["chestxray14"]
    assert grounded["false_denial_rate"]["mean"] <= 0.12 and grounded["decided_share"]["best"] > 0.9
    assert grounded["clinical_micro_f1"]["mean"] > 0.9
    assert reader["mean_auroc"]["together"] > 0.95 and reader["maps"]["nodule"]["wins"]
    assert "What it finds, denies and invents" in Path(result["page"]).read_text()


def check_unseen_phantoms(model, views):
    random = np.random.default_rng(2026)
    cases = [set(findings) for count in range(4) for findings in itertools.combinations(PHANTOM_FINDINGS, count)] * 5
    reports = [model.report(*(draw_phantom(random, case, view, 128) for view in views)) for case in cases]
    for finding in PHANTOM_FINDINGS:
        right = [(finding in stated(report)) == (finding in case) for case, report in zip(cases, reports, strict=True)]
        assert np.mean(right) >= 0.9, finding


if __name__ == "__main__":
    check_scores(json.loads(Path(sys.argv[1]).read_text()))
    for views in (("frontal", "lateral"), ("frontal",)):
        check_unseen_phantoms(glve_cedt.load("candidate"), views)

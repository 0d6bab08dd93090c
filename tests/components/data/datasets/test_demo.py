from itertools import product

import numpy as np

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, phantom_report, write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.text.labeller.labels import stated


def test_every_wording_states_just_the_findings_drawn():
    rng = np.random.default_rng(0)
    for flags in [*product([False, True], repeat=3)] * 10:
        findings = {name for name, flag in zip(PHANTOM_FINDINGS, flags, strict=True) if flag}
        report = phantom_report(rng, findings)
        assert stated(report) & set(PHANTOM_FINDINGS) == findings
        assert len(report.split()) <= 28


def test_writing_again_touches_nothing_and_a_smaller_count_removes_only_phantoms(iu, workspace):
    (iu / "notes.md").write_text("mine")
    times = {path: path.stat().st_mtime_ns for path in iu.rglob("*.png")}
    write_demo_data(iu.parent, studies=20, labelled=0, seed=0)
    assert {path: path.stat().st_mtime_ns for path in iu.rglob("*.png")} == times
    write_demo_data(iu.parent, studies=10, labelled=0, seed=0)
    assert ingest("iu-xray", iu, workspace).rows == 10
    assert (iu / "notes.md").exists()

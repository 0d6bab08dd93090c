import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest

from glve_cedt.components.evaluation import report_scores, scoring, string_metrics
from glve_cedt.components.evaluation.scoring import score
from glve_cedt.components.text.overlap import ReportText
from glve_cedt.infra.errors import GlveError, InputError

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs java on PATH")


@pytest.fixture(scope="module", autouse=True)
def free_memory_afterwards():
    yield
    string_metrics.java.stop()


@needs_java
def test_summed_statistics_give_the_jars_corpus_score():
    pairs = [
        ("the lungs are clear .", "the lungs are clear ."),
        ("no effusion .", "there are no effusions ."),
        ("a b", ""),
    ]
    references, predictions = ([ReportText(text, text) for text in side] for side in zip(*pairs, strict=True))
    metric = string_metrics.Meteor(references)
    summed = metric.scores(metric.statistics(predictions).sum(axis=0)[np.newaxis])["meteor"][0]

    rows = [string_metrics.java.ask("SCORE", *pair, lines=1, width=string_metrics.WIDTH)[0] for pair in pairs]
    *each, corpus = string_metrics.java.ask("EVAL", *(" ".join(map(str, row)) for row in rows), lines=4, width=1)[:, 0]
    assert summed == pytest.approx(corpus)
    assert (each[0], each[2]) == (1, 0)


@needs_java
def test_protocol_characters_are_harmless_and_java_starts_once(monkeypatch):
    def with_few_resamples(predictions, studies, split, method):  # Java scores each resample
        return report_scores.evaluate(predictions, studies, split, replace(method, resamples=10))

    monkeypatch.setattr(scoring, "evaluate", with_few_resamples)
    references = ["The lungs are clear. No effusion.", "Große Kardiomegalie."]
    plain = score(references, references, metrics="meteor")
    process = string_metrics.java.process
    awkward = score(
        ["The lungs ||| are\nclear.\r\nNo effusion.", "=Große\u2028Kardiomegalie.\0"], references, metrics="meteor"
    )
    assert plain["metrics"]["meteor"] == awkward["metrics"]["meteor"] == 1
    assert score(["", " "], references, metrics="meteor")["metrics"] == {"meteor": 0, "empty_reports": 2}
    assert string_metrics.java.process is process


@needs_java
def test_known_meteor(shared_data, monkeypatch):
    monkeypatch.setattr(report_scores, "SHUFFLES", 1)  # each shuffling gives Java more pairs to align
    predictions = shared_data / "predictions" / "cvt2distilgpt2-iu-test.csv"
    result = score(predictions, shared_data / "iu-xray" / "annotation.json", metrics="meteor")
    assert result["metrics"]["meteor"] == pytest.approx(0.1999, abs=0.001)
    assert result["baselines"]["constant"]["meteor"] == pytest.approx(0.2240, abs=0.001)


def test_without_java_meteor_is_unavailable(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = score(["Clear lungs."], ["Clear lungs."], metrics="meteor")
    assert "meteor" not in result["metrics"]
    assert "Java" in result["unavailable"]["meteor"]


def group_ends(group):
    """A process that has ended, and only waits for init to reap it, doesn't count."""

    def runs_in_group(process):
        with suppress(ProcessLookupError, psutil.Error):
            return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE

    for _ in range(200):
        if not any(map(runs_in_group, psutil.process_iter())):
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("sleep 600 & wait", "no answer in 1 s"),
        ("echo 'Could not reserve the heap' >&2; exit 1", "Could not reserve the heap"),
        ("echo nonsense; sleep 600", "ended early|no answer"),
    ],
)
@pytest.mark.parametrize("length", [10, 200_000], ids=["short", "fills the pipe"])
def test_a_broken_java_is_a_clear_error_and_leaves_no_process(script, message, length, monkeypatch, tmp_path):
    (tmp_path / "java").write_text(f"#!/bin/sh\necho $$ > '{tmp_path}/pid'\n{script}\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("GLVE_METEOR_TIMEOUT", "1")
    with pytest.raises(GlveError, match=message):
        string_metrics.Java().ask("SCORE", "a" * length, "b", lines=1, width=string_metrics.WIDTH)
    assert group_ends(int((tmp_path / "pid").read_text()))


def test_a_bad_timeout_is_named(monkeypatch):
    monkeypatch.setenv("GLVE_METEOR_TIMEOUT", "soon")
    with pytest.raises(InputError, match="GLVE_METEOR_TIMEOUT"):
        string_metrics.Java().ask("SCORE", "a", "b", lines=1, width=string_metrics.WIDTH)

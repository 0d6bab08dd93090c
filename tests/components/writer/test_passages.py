"""A trained writer words the grounded style as its site does."""

from dataclasses import replace
from itertools import product

import pytest

from glve_cedt.components.data.records import as_labels
from glve_cedt.components.inference.predictor import draft_passages
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.sentences import sentences
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.model import Prompt, Writer
from glve_cedt.components.writer.statements import Claims
from glve_cedt.components.writer.training import read_corpus, train
from glve_cedt.infra.settings_loading import load_settings

FINDINGS = ("cardiomegaly", "pleural_effusion")
# For each finding: its wording when it is present, when it is absent, and as the report should word a possible one.
TERSE = [
    ("Marked cardiomegaly.", "Normal heart size.", "Possible cardiomegaly."),
    ("Small left effusion.", "No effusion.", "Possible effusion."),
]
WORDY = [
    ("The cardiac silhouette is enlarged.", "The heart is not enlarged.", "The cardiac silhouette may be enlarged."),
    ("Pleural fluid is seen.", "There is no evidence of pleural fluid.", "Pleural fluid may be present."),
]


@pytest.mark.parametrize("style", [TERSE, WORDY], ids=["terse", "wordy"])
def test_it_writes_in_its_own_house_style(style, phantom_studies, context_in, tmp_path):
    studies = []
    for number, study in enumerate(phantom_studies):
        report = " ".join(wordings[number >> place & 1] for place, wordings in enumerate(style))
        studies.append(replace(study, report=report, report_labels=as_labels(states(report))))
    changes = ["train.epochs=25", "train.batch_size=4", "transformer.layers=1", "text.max_tokens=2", "decode.beams=1"]
    settings, context = load_settings("tiny", overrides=[*changes, "extractor.crop=activation"]), context_in(tmp_path)
    prompts = [Prompt.of_report(study, FINDINGS) for study in studies if study.split == "val"]
    given = studies, read_corpus(studies, 1, is_grounded=True), None, FINDINGS, prompts
    train(*given, settings.model, settings.train, seed=0, synthetic=True, context=context)

    writer = Writer.load(context.output)
    editor, cases = Editor(writer.site_sentences), list(product(("absent", "possible"), repeat=2))
    assessments = [
        {name: {"state": state, "probability": 0.5} for name, state in zip(FINDINGS, case, strict=True)}
        for case in cases
    ]
    claims = list(map(Claims.grounded, assessments))
    [images] = Features(writer, studies[:4], context.workspace, None).of(studies[:4], "")
    for case, allowed, draft in zip(cases, claims, draft_passages(writer, editor, *images, claims), strict=True):
        report = editor.edit(draft, allowed)
        expected = [wordings[1 if state == "absent" else 2] for wordings, state in zip(style, case, strict=True)]
        assert [sentence.text for sentence in sentences(report.text)] == expected and report.drafted == 2

"""Collecting a trained model's phrase bank from the training reports and from its own decoder."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from glve_cedt.components.data.records import Study, reports_by_patient
from glve_cedt.components.text.identifiers import without_dates_and_long_numbers
from glve_cedt.components.text.overlap import ORDERS, Occurrence, occurrences
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import Sentence, sentences
from glve_cedt.components.text.tokeniser import detokenise, tokenise
from glve_cedt.components.writer.editor.phrase_bank import PhraseBank, common_phrases, count_phrases
from glve_cedt.components.writer.editor.search import Editor
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.decoding import sample

MIN_PATIENTS = 3  # whose reports must have a sentence or phrase for a model to store it
SAMPLED_REPORTS = 256
NORMAL_SENTENCES = 150  # the candidates in the one search for the normal report
STORED_NORMAL_SENTENCES = 60  # fewer candidates per study, to keep prediction quick


def collect_phrases(
    trained: Artifact, studies: Sequence[Study], validation: Sequence[Prompt], seed: int, *, context: StepContext
) -> dict[str, Any]:
    """Returns the phrase bank in the form that a model stores. `validation` has the reader's prompt for each study."""
    model = Writer.load(trained.folder).to(choose_device(context.device))
    training = [study for study in studies if study.split == "train"]
    limit, min_patients = model.settings.text.max_tokens, max(MIN_PATIENTS, model.settings.text.min_count)
    patients = reports_by_patient(training)
    holders = _patients_by_sentence(patients)
    shared = {one.text: one for one, count in holders.most_common() if count >= min_patients}
    private = sorted(
        model.vocabulary.decode(model.vocabulary.ids(one.text)) for one in holders if one.text not in shared
    )
    in_words = [[words(without_dates_and_long_numbers(report))[:limit] for report in own] for own in patients]
    repeated = _repeated_for_few(in_words, min_patients)
    sampled = _sampled_reports(model, training, seed, context.workspace)
    lengths = [min(limit, len(words(study.report))) for study in studies if study.split == "val"]
    expected_findings = [prompt.expected_findings for prompt in validation]
    bank = PhraseBank(
        phrases=common_phrases(in_words, min_patients),
        sampled_reports=[_without_copies(report, shared, private, repeated) for report in sampled],
        normal_sentences=[one.text for one in shared.values() if one.fits(())][:NORMAL_SENTENCES],
        finding_sentences=[one.text for one in shared.values() if one.asserts and one.fits(one.asserts)],
        length=np.linalg.lstsq(np.vander(expected_findings, 2, increasing=True), lengths)[0].tolist(),
    )
    normal_report = Editor(bank).best_normal_report(fmean(lengths))
    bank = replace(bank, normal_report=normal_report, normal_sentences=bank.normal_sentences[:STORED_NORMAL_SENTENCES])
    return bank.to_json(model.vocabulary)


def _sampled_reports(model: Writer, training: Sequence[Study], seed: int, workspace: Workspace) -> list[str]:
    """Each from one study's images and another's findings, so that it describes no patient."""
    torch.manual_seed(seed)
    shown = [training[index] for index in torch.randperm(len(training))[:SAMPLED_REPORTS]]
    features = Features(model, shown, workspace, FOR_TRAINING)
    rows = [Prompt.of_report(study, model.findings).row(model.findings) for study in shown]
    prompts, limit = torch.tensor(rows, device=features.device).roll(1, dims=0), model.settings.text.max_tokens
    sampled: list[list[int]] = []
    for cells, mask in features.of(shown, "Sampling reports"):
        prompt = prompts[len(sampled) :][: len(cells)]
        sampled += sample(model.network.transformer, cells, mask, prompt, max_tokens=limit)
    return [model.vocabulary.decode(tokens) for tokens in sampled]


def _patients_by_sentence(patients: Sequence[Sequence[str]]) -> Counter[Sentence]:
    texts = (" ".join(detokenise(tokenise(report)) for report in reports) for reports in patients)
    return Counter(sentence for text in texts for sentence in dict.fromkeys(sentences(text)))


def _repeated_for_few(patients: Sequence[Sequence[Sequence[str]]], min_patients: int) -> set[Occurrence]:
    """The n-grams that a few patients' reports repeat. A decoder learns them well enough to put them anywhere."""
    reports, holders = count_phrases(patients)
    return {phrase for phrase, count in holders.items() if count < min(min_patients, reports[phrase])}


def _without_copies(report: str, shared: Collection[str], private: Sequence[str], repeated: set[Occurrence]) -> str:
    """Less each sentence that has a `repeated` n-gram, or is one of the sorted `private` ones or its start."""

    def is_copy(sentence: Sentence) -> bool:
        start = sentence.text.removesuffix(".")
        place = bisect_left(private, start)
        return any(one.startswith(start) for one in private[place : place + 1]) or any(
            phrase in repeated for order in ORDERS for phrase in occurrences(sentence.words, order)
        )

    return " ".join(one.text for one in sentences(report) if one.text in shared or not is_copy(one))

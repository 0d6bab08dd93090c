"""Finishing a trained writer: its phrase bank, from the reports and its own decoder, and the assembled model."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from glve_cedt.components.data.records import Study, reports_by_patient
from glve_cedt.components.reader.description import READER_FOLDER
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.text.overlap import ORDERS, Occurrence, occurrences
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import Sentence, sentences
from glve_cedt.components.text.tokeniser import detokenise, tokenise, without_dates_and_long_numbers
from glve_cedt.components.writer.editor import ConsensusSearch
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import PhraseBank, Prompt, Writer
from glve_cedt.components.writer.site_sentences import MIN_PATIENTS
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings import ModelSettings, TextSettings
from glve_cedt.infra.steps.folder import Artifact, StepContext
from glve_cedt.infra.storage.files import copy_folder
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.cedt import sample

MIN_SHARE = 0.005  # of the training patients, for a phrase to be stored
SAMPLED_REPORTS = 256
NORMAL_SENTENCES = 150  # the candidates in the one search for the normal report
STORED_NORMAL_SENTENCES = 60  # fewer candidates per study, to keep prediction quick


@dataclass(frozen=True)
class ReportPhrases:
    """What the training reports give to every seed's phrase bank."""

    shared: list[str]  # the sentences of enough patients, the commonest first
    rare: list[str]  # the other sentences
    common: list[tuple[Occurrence, float]]
    repeated: list[Occurrence]  # for few patients


def find_phrases(training: Sequence[Study], text: TextSettings) -> ReportPhrases:
    limit, min_patients = text.max_tokens, max(MIN_PATIENTS, text.min_count)
    patients = reports_by_patient(training)
    patient_counts = _patients_by_sentence(patients).most_common()
    in_words = [[words(without_dates_and_long_numbers(report))[:limit] for report in reports] for reports in patients]
    common, repeated = count_phrases(in_words, min_patients)
    return ReportPhrases(
        shared=[sentence.text for sentence, count in patient_counts if count >= min_patients],
        rare=[sentence.text for sentence, count in patient_counts if count < min_patients],
        common=list(common.items()),
        repeated=repeated,
    )


def count_phrases(
    patients: Sequence[Sequence[Sequence[str]]], min_patients: int
) -> tuple[dict[Occurrence, float], list[Occurrence]]:
    """From the words of each patient's reports, the common n-grams, each with the share of the reports that have it.

    Also those that recur in the reports of few patients. A decoder learns them, and may put them anywhere.
    """
    report_counts: Counter[Occurrence] = Counter()
    patient_counts: Counter[Occurrence] = Counter()
    for reports in patients:
        phrases = [phrase for report in reports for order in ORDERS for phrase in occurrences(report, order)]
        report_counts.update(phrases)
        patient_counts.update(set(phrases))
    least, total = max(min_patients, MIN_SHARE * len(patients)), sum(map(len, patients))
    common = {phrase: count / total for phrase, count in report_counts.items() if patient_counts[phrase] >= least}
    repeated = [phrase for phrase, count in report_counts.items() if patient_counts[phrase] < min(min_patients, count)]
    return common, repeated


def collect_phrases(
    trained: Artifact,
    reader: Artifact,
    phrases: ReportPhrases,
    studies: Sequence[Study],
    validation: Sequence[Prompt],
    seed: int,
    *,
    context: StepContext,
) -> dict[str, Any]:
    """Returns the phrase bank in the form that a model stores. `validation` has the reader's prompt for each study."""
    model = Writer.load(trained.folder, Ensemble.load(reader.folder)).to(choose_device(context.device))
    training = [study for study in studies if study.split == "train"]
    limit = model.settings.text.max_tokens
    shared = {text: sentences(text)[0] for text in phrases.shared}
    private = sorted(model.vocabulary.decode(model.vocabulary.ids(text)) for text in phrases.rare)
    repeated = set(phrases.repeated)
    sampled = _sampled_reports(model, training, seed, context.workspace)
    lengths = [min(limit, len(words(study.report))) for study in studies if study.split == "val"]
    expected_findings = [prompt.expected_findings for prompt in validation]
    bank = PhraseBank(
        phrases=dict(phrases.common),
        sampled_reports=[_without_copies(report, shared, private, repeated) for report in sampled],
        normal_sentences=[text for text, sentence in shared.items() if sentence.fits(())][:NORMAL_SENTENCES],
        finding_sentences=[
            text for text, sentence in shared.items() if sentence.asserts and sentence.fits(sentence.asserts)
        ],
        length=np.linalg.lstsq(np.vander(expected_findings, 2, increasing=True), lengths)[0].tolist(),
    )
    normal_report = ConsensusSearch(bank).best_normal_report(fmean(lengths))
    bank = replace(bank, normal_report=normal_report, normal_sentences=bank.normal_sentences[:STORED_NORMAL_SENTENCES])
    return bank.to_json(model.vocabulary)


def _sampled_reports(model: Writer, training: Sequence[Study], seed: int, workspace: Workspace) -> list[str]:
    """Samples each report from one study's images and another's findings, so that it describes no patient."""
    torch.manual_seed(seed)
    shown = [training[index] for index in torch.randperm(len(training))[:SAMPLED_REPORTS]]
    features = Features(model, shown, workspace, FOR_TRAINING)
    rows = [Prompt.of_report(study, model.findings).row(model) for study in shown]
    prompts = torch.tensor(rows, device=features.device).roll(1, dims=0)
    sampled: list[list[int]] = []
    for cells, mask in features.of(shown, description="Sampling reports"):
        prompt = prompts[len(sampled) : len(sampled) + len(cells)]
        sampled += sample(model.transformer, cells, mask, prompt, max_tokens=model.settings.text.max_tokens)
    return [model.vocabulary.decode(tokens) for tokens in sampled]


def _patients_by_sentence(patients: Sequence[Sequence[str]]) -> Counter[Sentence]:
    texts = (" ".join(detokenise(tokenise(report)) for report in reports) for reports in patients)
    return Counter(sentence for text in texts for sentence in dict.fromkeys(sentences(text)))


def _without_copies(report: str, shared: Collection[str], private: Sequence[str], repeated: set[Occurrence]) -> str:
    """Drops each unshared sentence that has a `repeated` n-gram, or that starts one of the sorted `private` ones."""
    kept = []
    for sentence in sentences(report):
        start = sentence.text.removesuffix(".")
        place = bisect_left(private, start)
        is_private = place < len(private) and private[place].startswith(start)
        has_repeated = any(phrase in repeated for order in ORDERS for phrase in occurrences(sentence.words, order))
        if sentence.text in shared or not (is_private or has_repeated):
            kept.append(sentence.text)
    return " ".join(kept)


def assemble(
    trained: Artifact,
    reader: Artifact | None,
    phrase_bank: dict[str, Any] | None,
    settings: ModelSettings,
    *,
    context: StepContext,
) -> None:
    """The step's output is the model. `settings` may differ from those of its training in `decode` and `findings`."""
    writer = Writer.load(trained.folder, Ensemble.load(reader.folder) if reader else None)
    bank = PhraseBank.from_json(phrase_bank, writer.vocabulary) if phrase_bank else None
    replace(writer, settings=settings, phrase_bank=bank, has_reader=bool(reader)).save(context.output)
    if reader:
        copy_folder(reader.folder, context.output / READER_FOLDER)

"""`text.labeller=chexbert`: CheXbert's labels for each report fill the label columns that its data set lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from glve_cedt.components.data.labels import ABSENT, PRESENT, UNCERTAIN, as_labels, joined_labels
from glve_cedt.components.data.manifest import read_excluded, read_studies, write_manifest
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.text.labeller.labels import FINDINGS  # in the order of CheXbert's heads
from glve_cedt.components.text.labeller.language import is_english
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.infra.storage.workspace import Workspace

STATES = (ABSENT, PRESENT, ABSENT, UNCERTAIN)  # by CheXbert's code. The first is for a finding that isn't mentioned.

LabelTexts = Callable[[Sequence[str]], list[dict[str, str]]]


def chexbert_states(checkpoint: str, texts: Sequence[str]) -> list[dict[str, str]]:
    """For each text, the state of each of the 13 findings."""
    from glve_cedt.components.evaluation.metrics.chexbert_labeller import labeller  # PyTorch is slow to import

    return [
        {finding: STATES[code] for finding, code in zip(FINDINGS, codes, strict=True) if finding != NO_FINDING}
        for codes in labeller(checkpoint).codes(texts).tolist()
    ]


def with_chexbert_labels(manifest: Manifest, label_texts: LabelTexts, workspace: Workspace) -> Manifest:
    """Each section is labelled by itself, since CheXbert reads only 512 tokens. Only English is labelled."""
    studies = read_studies(manifest)
    lexicon = load_lexicon()
    sections = {text for study in studies for text in (study.report, study.impression) if text}
    texts = sorted(text for text in sections if is_english(text, lexicon.scan(text), lexicon))
    if not texts:
        return manifest
    labels_of = dict(zip(texts, map(as_labels, label_texts(texts)), strict=True))

    def labelled(study: Study) -> Study:
        found = joined_labels(labels_of.get(study.report, ()), labels_of.get(study.impression, ()))
        return replace(study, labels=as_labels(dict(found) | dict(study.labels)))

    return write_manifest(
        manifest.dataset,
        list(map(labelled, studies)),
        read_excluded(manifest),
        workspace,
        manifest.published_split,
        manifest.synthetic,
        manifest.counts,
    )

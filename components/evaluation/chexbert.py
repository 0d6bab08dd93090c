"""CheXbert (Smit et al., 2020), from its published checkpoint: BERT, and a linear head for each finding.

With `text.labeller=chexbert`, its labels for each report also fill the label columns that a data set lacks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from glve_cedt.components.data.manifest import read_excluded, read_studies, write_manifest
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import ABSENT, PRESENT, UNCERTAIN, Manifest, Study, as_labels, joined_labels
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.text.labeller.labels import FINDINGS  # in the order of CheXbert's heads
from glve_cedt.components.text.labeller.lexicon import is_english, load_lexicon
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.downloads import hub_file
from glve_cedt.infra.storage.workspace import Workspace

BASE, VOCABULARY = "google-bert/bert-base-uncased", "vocab.txt"
CLASSES = (4,) * 13 + (2,)
HEAD_WIDTH = 64  # of BERT's attention, at every size
BATCH = 16

STATES = (ABSENT, PRESENT, ABSENT, UNCERTAIN)  # by CheXbert's code. The first is for a finding that isn't mentioned.


class Chexbert(nn.Module):
    """The sizes of its layers are taken from the shapes of the weights."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        words, width = weights["bert.embeddings.word_embeddings.weight"].shape
        inner = [len(weights[name]) for name in weights if name.endswith("intermediate.dense.weight")]
        config = BertConfig(
            vocab_size=words,
            hidden_size=width,
            num_hidden_layers=len(inner),
            num_attention_heads=max(1, width // HEAD_WIDTH),
            intermediate_size=inner[0],
            max_position_embeddings=len(weights["bert.embeddings.position_embeddings.weight"]),
        )
        self.bert = BertModel(config)
        self.linear_heads = nn.ModuleList(nn.Linear(width, classes) for classes in CLASSES)
        self.load_state_dict({name: value for name, value in weights.items() if not name.endswith("position_ids")})

    def forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        """[reports, findings]. The heads read the first token, and not BERT's pooler."""
        first = self.bert(**tokens).last_hidden_state[:, 0]
        return torch.stack([head(first).argmax(dim=1) for head in self.linear_heads], dim=1)


class Labeller:
    def __init__(self, checkpoint: Path) -> None:
        from transformers import BertTokenizer  # slow to import, and most runs never need it

        self.device = choose_device()
        self.known: dict[str, list[int]] = {}  # the codes of each report that has been labelled
        try:
            stored = torch.load(checkpoint, map_location="cpu", weights_only=True)["model_state_dict"]
            weights = {name.removeprefix("module."): value for name, value in stored.items()}
            self.network = Chexbert(weights).eval().to(self.device)
        except Exception as error:  # PyTorch's loader raises a different error for each kind of wrong file
            raise InputError(
                f"{checkpoint} is not a CheXbert checkpoint ({type(error).__name__}). It needs tensors alone, with "
                "BERT and 14 linear_heads under model_state_dict, as the published chexbert.pth has."
            ) from error
        folder = checkpoint.parent
        if not (folder / VOCABULARY).is_file():
            folder = hub_file(BASE, VOCABULARY, f"put {VOCABULARY} beside the checkpoint").parent
        self.tokeniser = BertTokenizer(str(folder / VOCABULARY))
        if len(self.tokeniser) != self.network.bert.config.vocab_size:
            raise InputError(f"{folder / VOCABULARY} isn't the vocabulary of {checkpoint}. Put its own beside it.")

    @torch.no_grad()
    def codes(self, reports: Sequence[str]) -> np.ndarray:
        """[reports, findings]"""
        batches = in_batches(sorted(set(reports) - self.known.keys(), key=lambda text: (len(text), text)), BATCH)
        longest = self.network.bert.config.max_position_embeddings
        for batch in track(batches, description="Labelling with CheXbert", total=len(batches)) if batches else ():
            tokens = self.tokeniser(list(batch), padding=True, truncation=True, max_length=longest, return_tensors="pt")
            self.known.update(zip(batch, self.network(tokens.to(self.device)).tolist(), strict=True))
        return np.array([self.known[report] for report in reports])


def labeller(checkpoint: str) -> Labeller:
    """The last labeller is cached, with its labels: a run scores the same references for each seed."""
    path = Path(checkpoint).expanduser().resolve()
    return _labeller(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _labeller(path: Path, modified: int) -> Labeller:
    return Labeller(path)


LabelTexts = Callable[[Sequence[str]], list[dict[str, str]]]


def chexbert_states(checkpoint: str, texts: Sequence[str]) -> list[dict[str, str]]:
    """For each text, the state of each of the 13 findings."""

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

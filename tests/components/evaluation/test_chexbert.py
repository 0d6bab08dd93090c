"""On a small checkpoint with the structure of the published one."""

import json
import shutil

import numpy as np
import pytest
import torch
from fixtures import layouts
from sklearn.metrics import f1_score
from transformers import BertConfig, BertModel

import glve_cedt
from glve_cedt.components.data.data_source import table_or_kind
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.evaluation.chexbert import labeller
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.data import ingest_one
from glve_cedt.infra.settings_loading import load_settings

WORDS = ["no", "edema", "heart", "large", "possible", "effusion", "lung", "clear", "."]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


@pytest.fixture(scope="module")
def published():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 32}
    bert = BertModel(BertConfig(vocab_size=len(VOCABULARY), initializer_range=0.3, **sizes))
    heads = torch.nn.ModuleList(torch.nn.Linear(128, 4 if number < 13 else 2) for number in range(14))
    network = torch.nn.ModuleDict({"bert": bert, "linear_heads": heads}).eval()
    usual = bert(torch.randint(5, len(VOCABULARY), (50, 6)).index_fill(1, torch.tensor(0), 2)).last_hidden_state
    for head in heads:  # so that each gives all its codes
        head.bias.data -= head(usual[:, 0]).mean(dim=0).detach()
    return network


@pytest.fixture(scope="module")
def checkpoint(published, tmp_path_factory):
    path = tmp_path_factory.mktemp("chexbert") / "chexbert.pth"
    weights = {f"module.{name}": value for name, value in published.state_dict().items()}
    weights["module.bert.embeddings.position_ids"] = torch.arange(512)[None]
    torch.save({"epoch": 3, "model_state_dict": weights, "optimizer_state_dict": {"state": {}}}, path)
    path.with_name("vocab.txt").write_text("\n".join(VOCABULARY))
    return path


def reports(seed):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, random.integers(2, 9))) for _ in range(40)]


def codes_by_hand(published, text):
    tokens = torch.tensor([[2, *map(VOCABULARY.index, text.lower().split()[:510]), 3]])
    first = published["bert"](tokens).last_hidden_state[:, 0]
    return [head(first).argmax().item() for head in published["linear_heads"]]


def test_the_heads_read_the_first_token_of_a_report_that_is_cut_at_512(published, checkpoint):
    texts = ["No  EDEMA .\n Heart large", "", "lung clear " * 400]
    assert labeller(str(checkpoint)).codes(texts).tolist() == [codes_by_hand(published, text) for text in texts]


def test_the_eight_scores_are_those_of_scikit_learn(published, checkpoint):
    predictions, references = reports(1), reports(2)
    scores = glve_cedt.score(predictions, references, metrics="chexbert", chexbert=checkpoint)["metrics"]
    predicted_codes, true_codes = (
        np.array([codes_by_hand(published, text) for text in side]) for side in (predictions, references)
    )
    expected = {
        f"chexbert_{len(columns)}_{average}_f1_uncertain_{rule}": f1_score(
            *(np.isin(side[:, columns], codes) for side in (true_codes, predicted_codes)),
            average=average,
            zero_division=0,
        )
        for rule, codes in {"positive": [1, 3], "negative": [1]}.items()
        for columns in (list(range(14)), [1, 4, 5, 7, 9])
        for average in ("micro", "macro")
    }
    assert all(expected.values()) and scores == pytest.approx(expected | {"empty_reports": 0})


def test_the_commands_take_the_checkpoint(checkpoint, glve_here, tmp_path):
    for seed in (1, 2):
        (tmp_path / f"{seed}.json").write_text(json.dumps(dict(enumerate(reports(seed)))))
    options = ["--references=2.json", "--metrics=bleu,chexbert"]
    for command in (["score", "1.json"], ["compare", "1.json", "2.json"]):
        done = glve_here(*command, *options, f"--chexbert={checkpoint}", home=tmp_path, cwd=tmp_path)
        assert "CheXbert-5 macro F1, uncertain negative" in done.stdout
        assert "Pass --chexbert" in glve_here(*command, *options, home=tmp_path, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("content", [{"model_state_dict": {}}, {"model_state_dict": print}, [1]])
def test_another_file_is_refused(content, tmp_path):
    torch.save(content, tmp_path / "other.pth")
    with pytest.raises(glve_cedt.InputError, match="is not a CheXbert checkpoint"):
        glve_cedt.score(["a"], ["b"], metrics="chexbert", chexbert=tmp_path / "other.pth")


def test_it_labels_the_training_reports_where_asked(published, checkpoint, workspace, tmp_path):
    texts = ["No edema . Heart large", "Possible effusion . Lung clear", "Derrame pleural con neumonía."]
    rows = [
        {"id": number, "patient": number, "frontal": f"{number}.png", "report": text, "fracture": 1, "split": split}
        for number, (text, split) in enumerate(zip(texts, ("train", "val", "test"), strict=True))
    ]
    for number, case in enumerate(layouts.cases(3)):
        case.image(0).save(tmp_path / f"{number}.png")
    layouts.write_table(tmp_path / "studies.csv", rows)
    folder = shutil.copytree(checkpoint.parent, tmp_path / "My Weights")
    overrides = ["text.labeller=chexbert", f"evaluate.chexbert={folder / checkpoint.name}"]
    manifest = ingest_one.fn(
        Session(load_settings("tiny", overrides=overrides)), table_or_kind(str(tmp_path / "studies.csv"))
    )
    *english, spanish = read_studies(manifest)
    for study in english:
        codes = dict(zip(FINDINGS[:13], codes_by_hand(published, study.report), strict=False)) | {"fracture": 1}
        assert truth_of([study], list(codes))[0].tolist() == [code in (1, 3) for code in codes.values()]
    assert dict(spanish.labels) == {"fracture": "present"}

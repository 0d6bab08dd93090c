"""Which changes to the code and its libraries rerun which steps. Each change is made to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from glve_cedt.infra.steps.provenance import NUMERICAL_LIBRARIES, CodeVersion, imported_modules

CHECKOUT = Path(__file__).parents[3]
STEPS = {
    "pretrain": "glve_cedt.components.writer.pretraining",
    "score extractor": "glve_cedt.components.writer.pretraining_scores",
    "fine-tune": "glve_cedt.components.reader.fine_tuning",
    "fit input check": "glve_cedt.components.reader.input_check_fitting",
    "calibrate": "glve_cedt.components.reader.building",
    "read": "glve_cedt.components.reader.reading",
    "train": "glve_cedt.components.writer.training",
    "collect phrases, assemble": "glve_cedt.components.writer.finishing",
    "predict": "glve_cedt.components.inference.cached_studies",
    "score": "glve_cedt.components.evaluation.report_scores",
}
WITH_A_NETWORK = set(STEPS) - {"score"}
WITH_THE_WRITER = WITH_A_NETWORK - {"pretrain", "score extractor", "fine-tune", "fit input check", "calibrate", "read"}
PRINT_VERSIONS = """
import json, sys
from glve_cedt.infra.steps.provenance import code_version
print(json.dumps([code_version(module).fingerprint for module in sys.argv[1:]]))
"""


@pytest.fixture
def package(tmp_path):
    without_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "glve_cedt", tmp_path / "glve_cedt", ignore=without_bytecode)
    for folder in ("components", "infra", "models"):
        shutil.copytree(CHECKOUT / folder, tmp_path / "glve_cedt" / folder, ignore=without_bytecode)
    return tmp_path / "glve_cedt"


def versions(folder):
    """With the packages in `folder` in front of the installed ones."""
    command = [sys.executable, "-c", PRINT_VERSIONS, *STEPS.values()]
    return json.loads(subprocess.check_output(command, cwd=folder, env={**os.environ, "PYTHONPATH": str(folder)}))


@pytest.fixture(scope="module")
def rerun_with(tmp_path_factory):
    installed = versions(tmp_path_factory.mktemp("empty"))
    return lambda folder: {
        step for step, old, new in zip(STEPS, installed, versions(folder), strict=True) if old != new
    }


def test_comments_docstrings_and_layout_rerun_nothing(package, rerun_with):
    for path in package.rglob("*.py"):
        path.write_text("# A comment.\n\n" + path.read_text().replace('"""', '"""Reworded. ', 1) + "\n\n")
    lexicon = package / "components/text/labeller/lexicon.yaml"
    lexicon.write_text("# A comment.\n" + lexicon.read_text())
    assert rerun_with(package.parent) == set()


@pytest.mark.parametrize(
    "phrases",
    [
        pytest.param(
            [
                "is not an image",  # an error
                "an unsure guess",  # a warning that is returned
                "stopping early",  # a log line
                "goes on from the last",  # a constant that only errors use
                "Extracting features",  # a progress bar
            ],
            id="messages",
        ),
        pytest.param(['"padchest'], id="kind of data set"),
    ],
)
def test_reworded_messages_and_a_new_kind_of_data_set_rerun_nothing(package, rerun_with, phrases):
    for words in phrases:
        paths = [path for path in (package / "components").rglob("*.py") if words in path.read_text()]
        assert paths
        for path in paths:
            path.write_text(path.read_text().replace(words, f"{words} anew"))
    assert rerun_with(package.parent) == set()


def test_a_reworded_sentence_of_a_report_reruns_the_steps_that_write_it(package, rerun_with):
    path = package / "components/writer/statements.py"
    path.write_text(path.read_text().replace('."', ' today."'))
    assert "predict" in rerun_with(package.parent)


@pytest.mark.parametrize(
    ("file", "rerun"),
    [
        ("models/glve.py", WITH_A_NETWORK),
        ("models/cedt.py", WITH_THE_WRITER),
        ("components/reader/fine_tuning.py", {"fine-tune"}),
        ("components/writer/editor.py", {"collect phrases, assemble", "predict"}),
        ("components/evaluation/bootstrap.py", {"score"}),
        ("components/reporting/account.py", set()),
    ],
)
def test_new_code_reruns_the_steps_that_use_it(package, rerun_with, file, rerun):
    (package / file).write_text((package / file).read_text() + "NEW = 1\n")
    assert rerun_with(package.parent) == rerun


def test_a_new_phrase_in_the_lexicon_reruns_the_steps_that_label(package, rerun_with):
    lexicon = package / "components/text/labeller/lexicon.yaml"
    lexicon.write_text(lexicon.read_text().replace("pneumothoraces", "collapsed lungs"))
    assert rerun_with(package.parent) == {"fine-tune", "calibrate", "score", *WITH_THE_WRITER}


@pytest.mark.parametrize(
    ("library", "rerun"),
    [
        ("torch", {*WITH_A_NETWORK, "score"}),
        ("timm", WITH_A_NETWORK),
        ("pycocoevalcap", {"score"}),
        ("mlflow", set()),
    ],
)
def test_another_version_of_a_library_reruns_the_steps_whose_numbers_it_decides(tmp_path, rerun_with, library, rerun):
    (tmp_path / f"{library}-99.dist-info").mkdir()
    (tmp_path / f"{library}-99.dist-info/METADATA").write_text(f"Name: {library}\nVersion: 99\n")
    assert rerun_with(tmp_path) == rerun


def test_each_library_that_a_step_imports_is_known_to_decide_its_numbers_or_not():
    only_move_data = {
        "charset_normalizer",
        "dateutil",
        "filelock",
        "hl7",
        "huggingface_hub",
        "joblib",
        "pyarrow",
        "python_calamine",
        "safetensors",
        "striprtf",
        "yaml",
    }
    modules = imported_modules(*STEPS.values())
    imports = (module.imports for name, module in modules.items() if not name.startswith("glve_cedt.infra"))
    libraries = {name.partition(".")[0] for names in imports for name in names} - sys.stdlib_module_names
    assert libraries - only_move_data - set(NUMERICAL_LIBRARIES) == {"glve_cedt"}


def test_a_worker_can_be_told_what_differs():
    ours = CodeVersion("sources", {"numpy": "2", "torch": "2"})
    assert ours.difference_from(ours) is None
    assert ours.difference_from(CodeVersion("sources", {"numpy": "2", "torch": "3"})) == "another version of torch"
    assert ours.difference_from(CodeVersion("other", {})) == "another version of glve-cedt"

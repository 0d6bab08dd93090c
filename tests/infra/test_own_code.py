import sys

import pytest

from glve_cedt.components.reader.ensemble import check_crop_rule
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import NotNamed, allow, own_function
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.provenance import file_versions, own_code_version, own_modules


def test_only_what_the_user_has_named_is_imported(own_module):
    own_module("an_idea", "def first(): return 1\ndef second(): return 2")
    with pytest.raises(NotNamed, match="GLVE_OWN_CODE=an_idea:first"):
        own_function("an_idea:first")
    assert "an_idea" not in sys.modules
    allow("activation", "an_idea:first")
    assert own_function("an_idea:first")() == 1
    with pytest.raises(NotNamed):
        own_function("an_idea:second")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("an_idea:other", "has no function other"),
        ("no_idea:crop", "No module named 'no_idea'.*PYTHONPATH"),
        ("an_idea.py:crop", "Write module:function"),
        ("ideas/an_idea:crop", "no folder"),
        ("broken:crop", "SyntaxError.*Mend it"),
    ],
)
def test_a_wrong_name_or_module_is_explained(own_module, name, cause):
    own_module("an_idea", "def crop(): pass")
    own_module("broken", "def crop(:")
    allow(name)
    with pytest.raises(InputError, match=cause):
        own_function(name)


def test_settings_keep_a_functions_letter_case():
    changes = ["extractor.crop=MyIdea:softCrop", "evaluate.metrics=BLEU, lab.Scores:Length"]
    settings = load_settings("tiny", overrides=changes)
    assert settings.own_code == ["MyIdea:softCrop", "lab.Scores:Length"] and settings.evaluate.metrics[0] == "bleu"
    with pytest.raises(InputError, match="activation, findings or module:function"):
        load_settings("tiny", overrides=["extractor.crop=my_idea.crop"])


def test_its_version_follows_the_users_modules_that_it_imports(own_module):
    source = "import json\nimport torch\nfrom glve_cedt.models import glve\nfrom helpers import SIZE\ndef crop(): pass"
    own_module("helpers", "SIZE = 1")
    own_module("an_idea", source)
    allow("an_idea:crop")
    assert list(file_versions(own_modules("an_idea:crop"))) == ["an_idea.py", "helpers.py"]
    first = own_code_version("an_idea:crop")
    own_module("an_idea", f"{source}  # a comment")
    assert own_code_version("an_idea:crop") == first
    own_module("helpers", "SIZE = 2")
    assert own_code_version("an_idea:crop") not in (first, own_code_version("activation"))


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ("[0, 0, 1, 1]", "return a tensor"),
        ("torch.tensor([[0, 0, 64, 64.0]] * len(heat))", "between 0 and 1"),
        ("torch.tensor([[0.6, 0, 0.4, 1]] * len(heat))", "left, top, right and bottom"),
        ("torch.tensor([0, 0, 0.5, 0.5]) + torch.rand(len(heat), 1) / 2", "the same crop each time"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_crop_rule_is_tried_before_training(own_module, boxes, cause):
    own_module("an_idea", f"import torch\ndef crop(images, heat): return {boxes}")
    allow("an_idea:crop")
    with pytest.raises(InputError, match=cause):
        check_crop_rule("an_idea:crop")

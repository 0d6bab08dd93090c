"""The gate, on a small model and on copies of it that were made worse."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.splits import is_reserved
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.release.card import LIMITS, annotate, model_card
from glve_cedt.components.release.lineage import decisions
from glve_cedt.components.release.packaging import export
from glve_cedt.components.release.promotion import Judging, promote, rollback
from glve_cedt.components.release.references import FollowedModel, find_version, name_candidate, usable_version
from glve_cedt.components.release.seen import TRAIN, Seen
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.registry import Ledger, Registry
from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.storage.files import folder_digest
from glve_cedt.infra.storage.workspace import Workspace

NAME = "glve-cedt-demo"
SETTINGS = load_settings("tiny", overrides=["gate.max_false_denials=0.6", "gate.reason=The model is tiny."])


def never_says_enlarged(predictor):
    rules = predictor.model.reader.description.calibration.rules["cardiomegaly"]
    rules.update({views: replace(rule, not_assessed="left out") for views, rule in rules.items()})


def blind(predictor):
    predictor.model.writer.transformer.embed_features[0].weight.data.zero_()
    for head in (head for branch in predictor.model.reader.ensemble.network.branches for head in branch.heads):
        head.scores.data.zero_()
        head.bias.data.fill_(1e4)  # beyond the thresholds of every set of views


@pytest.fixture
def registry(workspace):
    registry = Registry(Tracker(workspace))
    Ledger(registry, NAME)  # as the pipeline does before the first version
    return registry


@pytest.fixture
def version(small_model, registry, tmp_path):
    def register(name, change=lambda predictor: None, damaged=False, seen=small_model.seen):
        predictor, folder = Predictor(small_model.exported), tmp_path / name
        change(predictor)
        predictor.model.writer.save(folder)
        reader = shutil.copytree(small_model.reader.stored.folder, folder / "reader")
        for place in (reader, tmp_path / f"{name}-members"):
            predictor.model.reader.ensemble.save(place)
        replace(predictor.model.reader.description, ensemble=folder_digest(place)).save(reader)
        (folder / "name.txt").write_text(name)  # the same files would be the same version
        identity = folder_digest(folder)
        if damaged:
            (folder / "weights.safetensors").write_bytes(b"cut off")
        with registry.tracker.run(registry.tracker.experiment("tests"), name, name, {}) as run:
            registered = registry.register(NAME, identity, run, small_model.lineage.tags(), lambda: folder)
        seen.store(registry, registered)
        return registered

    return register


def failed(decision):
    return {check.name for check in decision.checks if not check.passed}


def test_better_is_promoted_worse_is_refused_and_rollback_goes_back(registry, version):
    fair, good = version("fair", never_says_enlarged), version("good")
    assert promote(registry, fair, SETTINGS).outcome == "promoted"
    with pytest.raises(InputError, match="no earlier champion"):
        rollback(registry, NAME)
    better = promote(registry, good, SETTINGS)
    assert better.outcome == "promoted" and "kept back" in better.studies["source"]
    assert better.studies["style"] == "grounded"
    assert registry.aliases(NAME) == {"champion": 2, "previous": 1}
    assert promote(registry, good, SETTINGS).outcome == "unchanged"

    assert failed(promote(registry, fair, SETTINGS)) >= {"clinical_gain", "clinical_loss", "lost_findings"}
    assert failed(promote(registry, version("twin"), SETTINGS)) == {"clinical_gain"}
    assert registry.aliases(NAME) == {"champion": 2, "previous": 1}

    rollback(registry, NAME, "It invents nodules.")
    assert registry.aliases(NAME) == {"champion": 1}
    stored = decisions(registry.version(NAME, 2))
    assert [decision["outcome"] for decision in stored] == ["promoted", "rolled back"]
    assert stored[0] == better.to_json()


def test_a_deleted_champion_gives_way_to_an_earlier_one_and_never_to_the_candidate(registry, version, caplog):
    first, second, third, candidate = (version(name) for name in "abcd")
    ledger = Ledger(registry, NAME)
    ledger.write(ledger.read(), (1, 2, 3))
    registry.set_alias(NAME, "candidate", candidate.number)
    registry.client.delete_model_version(NAME, str(third.number))
    assert [find_version(registry, alias) for alias in ("champion", "previous")] == [second, first]
    assert "version 2, stands in" in caplog.text
    assert promote(registry, candidate, SETTINGS).champion == str(second)

    registry.client.delete_experiment(registry.tracker.experiment("glve-cedt-releases"))
    assert [rollback(registry, NAME).version for _ in range(2)] == [str(second), str(first)]
    registry.client.delete_model_version(NAME, str(first.number))
    with pytest.raises(InputError, match="no champion: version 1 or its alias was deleted"):
        find_version(registry, "champion")


def test_a_constant_model_is_refused_unless_forced_with_a_reason(registry, version, glve_here, workspace):
    constant = version("constant", blind)
    done = glve_here("promote", constant.number, "--json", home=workspace.root, status=3)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (checks["varied"]["figure"], checks["reads_image"]["passed"]) == (1, False)
    assert "commonest report" in done.stderr and registry.aliases(NAME) == {}
    with pytest.raises(InputError, match="needs a reason"):
        promote(registry, constant, SETTINGS, force=True)
    assert promote(registry, constant, SETTINGS, force=True, reason="A <b>drill</b>").outcome == "forced"
    assert registry.aliases(NAME) == {"champion": 1}
    assert r"A \<b\>drill" in model_card(registry.version(NAME, 1))


def test_a_model_that_does_not_load_cannot_even_be_forced(registry, version):
    decision = promote(registry, version("damaged", damaged=True), SETTINGS, force=True, reason="Hurry.")
    assert (decision.outcome, failed(decision)) == ("refused", {"candidate_works"})


def test_a_refused_version_is_used_only_by_its_number(registry, version, workspace):
    good, bad = version("good"), version("constant", blind)
    name_candidate(registry, bad)
    followed = FollowedModel("candidate")
    promote(registry, bad, SETTINGS)
    followed.look()
    for use in (followed.current, *(partial(usable_version, registry, alias) for alias in ("champion", "candidate"))):
        with pytest.raises(GlveError, match="only by its number"):
            use()
    name_candidate(registry, good)
    name_candidate(registry, bad)
    assert [usable_version(registry, ref).number for ref in ("champion", "2")] == [good.number, bad.number]
    with pytest.raises(InputError, match="has no champion"):
        FollowedModel("champion")


def test_a_loosened_gate_needs_a_reason_and_each_new_challenger_a_clearer_gain(registry, version):
    champion, loose = version("good"), load_settings("tiny", overrides=["gate.max_false_denials=0.6"])
    with pytest.raises(InputError, match=r"looser than its default in gate\.max_false_denials"):
        promote(registry, champion, loose)
    decision = promote(registry, champion, loose, reason="A pilot.")
    assert decision.summary.endswith("The gate was loosened: gate.max_false_denials=0.6. Reason: A pilot.")
    first, second = version("twin"), version("another twin")
    gains = [
        check
        for twin in (first, second, first)
        for check in promote(registry, twin, SETTINGS).checks
        if check.name == "clinical_gain"
    ]
    assert gains[0].threshold == gains[2].threshold < gains[1].threshold


def test_a_candidate_that_has_learned_from_the_champions_studies_cannot_be_shown_to_hold(
    registry, version, small_model, tmp_path
):
    promote(registry, version("good"), SETTINGS)
    on_all = Seen(tuple(replace(group, role=TRAIN) for group in small_model.seen.groups))
    _, labelled = write_demo_data(tmp_path / "outside", studies=0, labelled=14, seed=5)
    outside = load_settings("tiny", overrides=[f"gate.studies=chestxray14={labelled}"])
    assert "champion_studies" in failed(promote(registry, version("on all", seen=on_all), outside))


def test_an_export_has_its_record_even_without_the_manifests(small_model, workspace, registry, version, tmp_path):
    gone = Seen(tuple(replace(group, manifest=str(tmp_path / "gone.parquet")) for group in small_model.seen.groups))
    export(str(version("good", seen=gone)), tmp_path / "export", workspace)
    assert all(Seen.load(tmp_path / "export").having(TRAIN).among(small_model.data.studies("train"), workspace))


def test_thresholds_are_settings(registry, version):
    strict = load_settings("tiny", overrides=["gate.max_commonest_share=0.05"])
    assert failed(promote(registry, version("good"), strict)) == {"varied"}


def test_of_two_promotions_at_once_the_better_model_is_champion(registry, version):
    both = [version("fair", never_says_enlarged), version("good")]
    with ThreadPoolExecutor(2) as pool:
        fair, good = pool.map(lambda candidate: promote(registry, candidate, SETTINGS), both)
    assert good.outcome == "promoted"
    assert registry.aliases(NAME) == ({"champion": 2, "previous": 1} if fair.outcome == "promoted" else {"champion": 2})
    assert fair.champion or good.champion, "one of the two was judged against the other"


def test_only_the_reserved_studies_are_judged_on_and_a_gate_set_loses_all_others(
    registry, version, workspace, tmp_path
):
    candidate = version("good")
    studies = Seen.of(registry, candidate).studies(workspace)
    reserved = {study.id for study in studies if study.split == "val" and is_reserved(study.patient, 0.5)}
    assert {study.id for study in Judging(registry, candidate, None, SETTINGS).studies.judged} == reserved
    rows = [f"{study.id},new-{study.patient},{study.images[0].uri},{study.report}" for study in studies]
    (tmp_path / "gate.csv").write_text("\n".join(["id,patient,frontal,report", *rows]))
    with_set = load_settings("tiny", overrides=[f"gate.studies={tmp_path / 'gate.csv'}"])
    chosen = Judging(registry, candidate, None, with_set).studies
    assert {study.id for study in chosen.judged} == reserved and chosen.left_out == len(studies) - len(reserved)


def test_a_model_that_kept_nothing_back_needs_an_outside_set_of_some_size(registry, version, tmp_path):
    candidate = version("tuned on all", seen=Seen())  # as earlier releases registered it
    assert failed(promote(registry, candidate, SETTINGS)) == {"unseen_studies"}
    for count, outcome in {14: "was refused: too few to judge: there are 14 studies", 70: "passed the gate"}.items():
        _, labelled = write_demo_data(tmp_path / str(count), studies=0, labelled=count, seed=5)
        table = labelled / "Data_Entry_2017_v2020.csv"
        table.write_text(table.read_text().replace(",0,", ",0,9000"))  # other patients
        outside = load_settings("tiny", overrides=[f"gate.studies=chestxray14={labelled}"])
        assert outcome in promote(registry, candidate, outside).summary


def test_a_reader_alone_shares_one_line_of_champions_with_whole_models(small_model, tmp_path):
    registry = Registry(Tracker(Workspace(shutil.copytree(small_model.home, tmp_path / "workspace"))))
    reader, whole = find_version(registry, "glve-reader-demo/1"), find_version(registry, "candidate")
    decision = promote(registry, reader, SETTINGS)
    assert (decision.version, decision.outcome) == (f"{NAME}/2", "promoted")
    assert Predictor(registry.download(find_version(registry, "champion"))).styles == ["grounded"]
    assert promote(registry, reader, SETTINGS).outcome == "unchanged"
    assert "passed the gate" in model_card(registry.version(NAME, 2))

    checks = {one.name: one for one in promote(registry, whole, SETTINGS, force=True, reason="It has a writer.").checks}
    assert checks["clinical_loss"].figure == 0 and checks["writer_share"].passed
    assert rollback(registry, NAME).version == f"{NAME}/2"
    assert registry.aliases(NAME) == {"candidate": 1, "champion": 2}


def test_a_cards_limits_and_newest_audit_survive_mlflows_cut(registry, version):
    candidate = version("good")
    promote(registry, candidate, SETTINGS)
    audits = {
        f"audit_{day}": json.dumps(
            {"at": f"2026-01-0{day}", "data": f"site {day}", "run_id": "", "summary": "word " * 300}
        )
        for day in range(1, 8)
    }
    annotate(registry, candidate, audits)
    description = registry.client.get_model_version(NAME, "1").description
    assert "site 7" in description and "site 1" not in description and LIMITS in description
    assert "glve-cedt-demo/1 was judged with no champion to beat, on " in description
    assert re.search(r"- Passed: the share of .* commonest report is [\d.]+%, and the ceiling is 90%\.", description)


def test_a_card_keeps_a_users_note_and_says_who_took_its_place(registry, version):
    first, second = version("first"), version("second")
    annotate(registry, first, {})
    card = registry.client.get_model_version(NAME, "1").description
    registry.client.update_model_version(NAME, "1", f"{card}\n- Read by the chest team.")
    for candidate in (first, second):
        promote(registry, candidate, SETTINGS, force=True, reason="A test.")
    card = registry.client.get_model_version(NAME, "1").description
    assert card == f"- Read by the chest team.\n\n{model_card(registry.version(NAME, 1))}"
    assert "is the champion" not in card and f"{second} took its place" in card

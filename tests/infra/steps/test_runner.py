import time

import pytest

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.provenance import source_files
from glve_cedt.infra.steps.pruning import prune
from glve_cedt.infra.steps.runner import Steps
from glve_cedt.infra.storage.locks import under_way

MODULE = "components.training.loop"


def work(step):
    for folder in (step.output, step.checkpoints / "epoch-00001"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "weights").write_text("weights")
    return {"at": time.monotonic_ns()}


def run(workspace, *depends_on, fresh=()):
    return Steps(workspace, None, fresh).run("train", MODULE, depends_on, work)


def test_a_step_runs_again_only_if_its_inputs_change_or_it_is_told_to(workspace):
    first = run(workspace, 1)
    assert run(workspace, 1).result == first.result
    assert run(workspace, 1, fresh=["score"]).reused
    assert not run(workspace, 2).reused
    assert run(workspace, 1, fresh=["train"]).result != first.result


def test_a_damaged_output_is_made_again(workspace):
    (run(workspace).output / "weights").write_text("wei")
    assert (run(workspace).output / "weights").read_text() == "weights"


def test_a_step_depends_on_the_code_that_it_runs_and_no_other():
    pretraining = source_files("components.reader.pretraining")
    assert {"glve_cedt.models.glve", "glve_cedt.components.data.batches"} <= set(pretraining)
    assert "glve_cedt.models.cedt" not in pretraining
    assert not any("labeller" in name for name in pretraining)
    assert "glve_cedt.components.writer.editor" not in source_files("components.reader.fine_tuning")


def test_a_workspace_of_a_later_release_is_refused(workspace):
    run(workspace)
    (workspace.root / "workspace.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="later release"):
        run(workspace)


def test_pruning_takes_only_old_checkpoints_and_caches(workspace):
    step = run(workspace)
    cached = workspace.cache / "features" / "some" / "image.npy"
    cached.parent.mkdir(parents=True)
    cached.write_text("123")
    assert prune(workspace, 1, None, dry_run=False) == {"checkpoints": 0, "caches": 0}
    assert prune(workspace, 0, None, dry_run=True) == {"checkpoints": 7, "caches": 3}
    with under_way(workspace, "prefect", "a-flow"), pytest.raises(Exception, match="A flow is running"):
        prune(workspace, 0, None, dry_run=False)
    assert cached.exists()
    prune(workspace, 0, None, dry_run=False)
    assert not cached.exists() and not step.checkpoints.exists()
    assert run(workspace).reused

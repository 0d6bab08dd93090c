import logging
from functools import partial
from pathlib import Path

import pytest

from glve_cedt.components.training.loop import best_epoch
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.steps.runner import CALIBRATION, Steps
from glve_cedt.infra.storage.workspace import Workspace

UPGRADED = "computed again: glve-cedt, or a library"


def test_a_step_runs_again_only_if_its_inputs_change_or_it_is_told_to(run):
    first = run(1)
    assert run(1).result == first.result
    assert run(1, fresh=["score"]).reused
    assert not run(2).reused
    assert not run(1, environment="with Java").reused
    assert run(1, fresh=["train"]).result != first.result


def test_an_earlier_steps_output_counts_by_its_content_and_not_by_its_place(run):
    run(Artifact(Path("here"), "content"))
    assert run(Artifact(Path("there"), "content")).reused
    assert not run(Artifact(Path("here"), "other content")).reused


def test_what_would_escape_the_hash_is_refused(run, workspace):
    with pytest.raises(TypeError, match="can't be a step's input"):
        run(Path("a file that may change"))
    with pytest.raises(TypeError, match="closure"):
        Steps(workspace, None).run("train", "Training", partial(lambda: workspace))


def test_a_damaged_output_is_made_again(run):
    (run().output.folder / "weights").write_text("wei")
    assert (run().output.folder / "weights").read_text() == "weights"


def test_a_step_that_an_upgrade_recomputes_says_so(run, caplog):
    caplog.set_level(logging.INFO)
    step = run(1).output.folder.parent
    run(2)
    assert UPGRADED not in caplog.text
    step.rename(step.with_name(step.name.rpartition("-")[0] + "-oldcode0"))
    assert not run(1).reused and UPGRADED in caplog.text


def test_the_log_tells_earlier_work_from_this_runs_and_shows_no_hash(run, workspace, caplog):
    caplog.set_level(logging.INFO)
    run()
    run()
    assert caplog.messages == ["Training", "Training: done in an earlier run"]
    steps = Steps(workspace, None)
    for _ in range(2):
        steps.run("score", "Choosing", partial(best_epoch, [{"val_loss": 1}], "loss"))
    assert caplog.messages[2:] == ["Choosing"]


def test_a_workspace_of_a_later_release_is_refused(run, workspace):
    run()
    (workspace.root / "workspace.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="later release"):
        run()


def choose(steps, kind):
    return steps.run(kind, "Choosing", partial(best_epoch, [{"val_loss": 1}], "loss"))


@pytest.mark.parametrize("kind", [*CALIBRATION, "train"])
def test_fresh_calibrate_stands_for_each_step_of_the_calibration(workspace, kind):
    choose(Steps(workspace, None), kind)
    assert choose(Steps(workspace, None, ["calibrate"]), kind).reused == (kind == "train")


def test_a_step_that_a_worker_has_redone_replaces_the_flows_copy_and_is_not_redone(workspace, bucket, tmp_path):
    stale = choose(Steps(workspace, bucket), "train").output.folder.parent
    flow, worker = (Steps(home, bucket, ["train"]) for home in (workspace, Workspace(tmp_path / "worker")))
    assert not choose(worker, "train").reused
    flow.adopt(worker.requested)
    assert flow.requested == {stale.name} and not stale.exists()
    assert choose(flow, "train").reused

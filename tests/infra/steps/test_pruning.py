import pytest

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.steps.folder import prune
from glve_cedt.infra.storage.workspace import under_way


def test_pruning_takes_only_old_checkpoints_and_caches(run, workspace):
    workspace.claim()
    run()
    assert not list(workspace.steps.glob("*/checkpoints"))  # a finished step has dropped its own
    checkpoints = workspace.steps / "train-0123456789abcdef-01234567" / "checkpoints"
    checkpoints.mkdir(parents=True)
    (checkpoints / "weights").write_text("weights")
    cached = workspace.cache / "features" / "some" / "image.npy"
    cached.parent.mkdir(parents=True)
    cached.write_text("123")
    assert prune(workspace, 1, None, dry_run=False) == {"checkpoints": 0, "caches": 0}
    assert prune(workspace, 0, None, dry_run=True) == {"checkpoints": 7, "caches": 3}
    with under_way(workspace, "prefect", "a-flow"), pytest.raises(GlveError, match="A flow is running"):
        prune(workspace, 0, None, dry_run=False)
    assert cached.exists()
    prune(workspace, 0, None, dry_run=False)
    assert not cached.exists() and not checkpoints.exists()
    assert run().reused


def test_it_takes_cached_report_text_and_nothing_that_is_not_ours(workspace):
    workspace.claim()
    ours, theirs = workspace.cache / "reports-1a2b.sqlite", workspace.cache / "thesis" / "chapter.tex"
    theirs.parent.mkdir(parents=True)
    for path in (ours, theirs):
        path.write_text("text")
    prune(workspace, 0, None, dry_run=False)
    assert (ours.exists(), theirs.exists()) == (False, True)


def test_a_folder_that_is_no_workspace_is_refused(glve_here, tmp_path):
    (theirs := tmp_path / "cache" / "models" / "weights").parent.mkdir(parents=True)
    theirs.write_text("another program's")
    assert "is not a workspace" in glve_here("prune", "--days=0", home=tmp_path, status=2).stderr
    assert theirs.exists() and list(tmp_path.iterdir()) == [tmp_path / "cache"]

import pytest

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.steps.pruning import prune
from glve_cedt.infra.storage.locks import under_way


def test_pruning_takes_only_old_checkpoints_and_caches(run, workspace):
    run()
    [checkpoints] = workspace.steps.glob("*/checkpoints")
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

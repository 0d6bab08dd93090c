import stat

import pytest


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o770, 0o770)])
def test_a_workspace_is_closed_to_others_but_may_be_shared_with_a_group(workspace, before, after):
    if before:
        workspace.manifests.mkdir(parents=True)
        workspace.root.chmod(before)
    workspace.claim()
    assert mode(workspace.root) == after


def test_in_a_folder_with_other_things_only_our_own_are_closed(workspace):
    (theirs := workspace.root / "public_html").mkdir(parents=True)
    for folder in (workspace.root, theirs):
        folder.chmod(0o755)
    workspace.claim()
    assert mode(workspace.root) == mode(theirs) == 0o755
    assert {mode(folder) for folder in (workspace.manifests, workspace.cache, workspace.mlflow)} == {0o700}

from functools import partial

from glve_cedt.infra.steps.folder import StepFolder
from glve_cedt.infra.steps.runner import Steps
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import remove
from glve_cedt.infra.storage.workspace import Workspace


def finish_epoch(folder, epoch):
    (folder.checkpoints / f"epoch-{epoch:05}").mkdir(parents=True)
    (folder.checkpoints / f"epoch-{epoch:05}/weights").write_text(folder.path.name)
    remove(folder.checkpoints / f"epoch-{epoch - 2:05}")
    folder.share_checkpoints()


def test_two_machines_keep_their_own_checkpoints_and_a_third_takes_the_furthest(bucket, tmp_path):
    fast, slow, third = (StepFolder(tmp_path / name, f"{bucket}/step") for name in ("fast", "slow", "third"))
    for folder, epoch in [(fast, 1), (fast, 2), (fast, 3), (slow, 1), (slow, 2)]:
        finish_epoch(folder, epoch)
    assert len(s3.list_objects(f"{bucket}/step")) == 4
    third.fetch()
    fetched = {path.parent.name: path.read_text() for path in third.checkpoints.glob("*/weights")}
    assert fetched == {"epoch-00002": "fast", "epoch-00003": "fast"}


def work(*, context) -> str:
    context.on_epoch([])
    context.output.mkdir(parents=True)
    (context.output / "weights").write_text(context.workspace.root.name)
    return context.workspace.root.name


def test_the_machine_that_finishes_second_takes_the_result_of_the_first(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(work, "__module__", "glve_cedt.components.training.loop")
    first, second = (Steps(Workspace(tmp_path / name), bucket) for name in ("first", "second"))
    step = second.run(
        "train", "Training", partial(work), on_epoch=lambda _: first.run("train", "Training", partial(work))
    )
    assert step.result == (step.output.folder / "weights").read_text() == "first"

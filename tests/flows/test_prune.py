import json

from fixtures.pipeline import steps, train

from glve_cedt.flows import stages


def test_what_nothing_refers_to_goes_when_asked_and_the_rest_still_works(job, trained, run_glve, registry_of):
    def answer(*arguments):
        return json.loads(run_glve(*arguments, "--json").stdout)

    registry = registry_of(trained)
    stages.promote(1, force=True, reason="There has to be a champion.")
    for seed in (1, 2, 3):
        train(job, f"finetune.seed={seed}", "train.epochs=1", "evaluate.test=false")
    stages.promote(5, force=True, reason="A second champion.")
    registry.set_alias("glve-cedt-demo", "candidate", 5)
    registry.set_alias("glve-cedt-demo", "for-the-paper", 3)
    doomed, members = registry.version("glve-cedt-demo", 4), steps(trained, "finetune")

    assert answer("prune", "--days=0")["versions"] == answer("prune", "--unused")["versions"] == []
    planned = answer("prune", "--unused", "--days=0", "--dry-run")
    assert planned["versions"] == ["glve-cedt-demo/2", "glve-cedt-demo/4", "glve-reader-demo/3"]
    assert registry.has_files(doomed) and min(planned["bytes"][kind] for kind in ("model versions", "step results")) > 0
    assert answer("prune", "--unused", "--days=0") == planned | {"dry_run": False}

    assert [version.number for version in registry.versions("glve-cedt-demo")] == [1, 3, 5]
    assert not registry.has_files(doomed) and len(steps(trained, "finetune")) == len(members) - 1
    assert answer("compare", "3", "5")["split"] == "val"
    assert answer("rollback")["version"] == "glve-cedt-demo/1"
    assert all(step["reused"] for step in answer("run", *job.arguments, "--dry-run")["steps"][1:])

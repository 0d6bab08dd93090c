from glve_cedt.flows.runtime.request import Request, Sources
from glve_cedt.infra.settings_loading import load_settings


def test_a_runs_file_and_overrides_add_to_the_deployments(tmp_path):
    (tmp_path / "run.yaml").write_text("train:\n  epochs: 7\ntext:\n  max_tokens: 8\n")
    deployed = ["evaluate.test=false", "train.epochs=2", "text.max_tokens=2"]
    given = Request(
        Sources(), config=str(tmp_path / "run.yaml"), overrides=["text.max_tokens=9"], deployed_overrides=deployed
    )
    request = given.with_deployed_overrides()
    settings = load_settings("tiny", config=request.config, overrides=request.overrides)
    assert (settings.evaluate.test, settings.train.epochs, settings.text.max_tokens) == (False, 7, 9)

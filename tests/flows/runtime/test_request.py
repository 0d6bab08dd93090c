import inspect
import pkgutil
from importlib.resources import files

import yaml

from glve_cedt.flows.runtime.request import FIELDS, Request, Sources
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


def test_each_flow_declares_a_requests_fields_with_their_types_and_defaults():
    for deployment in yaml.safe_load(files("glve_cedt.flows").joinpath("prefect.yaml").read_bytes())["deployments"]:
        parameters = inspect.signature(pkgutil.resolve_name(deployment["entrypoint"]).fn).parameters
        assert {"config", "overrides", "deployed_overrides"} <= parameters.keys()
        for name in parameters.keys() & FIELDS.keys():
            assert (parameters[name].annotation, parameters[name].default) == (FIELDS[name].type, FIELDS[name].default)

"""The flows' parameters, the options and the import paths that have been released. A later release may add to them."""

import pkgutil

import pytest
from typer.main import get_command

from glve_cedt.flows.cli.main import app

SOURCES = "iu_xray chestxray14 studies split chestxray14_split"
# By the entry points that a Prefect server's deployments store.
FLOWS = {
    "train.train_glve_cedt": f"{SOURCES} preset variant seeds config overrides fresh promote",
    "stages.ingest": f"{SOURCES} config overrides",
    "stages.pretrain_glve": "chestxray14 chestxray14_split preset config overrides fresh",
    "evaluate.evaluate": "model on iu_xray studies split config overrides",
    "stages.promote": "version force reason config overrides",
    "reproduce.reproduce": f"{SOURCES} preset seeds config overrides fresh",
    "retrain.retrain": f"{SOURCES} preset seeds config overrides",
}
TRAINING = "--iu-xray --chestxray14 --studies --split --chestxray14-split --preset --seeds --config --set --fresh"
COMMANDS = {
    "demo": "--seeds --set --fresh --json",
    "run": f"{TRAINING} --variant --promote --json",
    "reproduce": f"{TRAINING} --json",
    "up": f"{TRAINING} --variant --promote --cron --prefect-port --mlflow-port",
    "deploy": f"{TRAINING} --variant --promote --cron --pool --json",
    "promote": "--force --reason --config --set --json",
}


@pytest.mark.parametrize("entry_point", FLOWS)
def test_a_flow_keeps_its_place_and_its_parameters(entry_point):
    flow, released = pkgutil.resolve_name(f"glve_cedt.flows.{entry_point}"), FLOWS[entry_point].split()
    assert set(released) <= set(flow.parameters.properties) and not flow.parameters.required


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_options(command):
    options = {flag for parameter in get_command(app).commands[command].params for flag in parameter.opts}
    assert set(COMMANDS[command].split()) <= options


def test_the_labeller_keeps_its_import_paths():
    from glve_cedt.components.evaluation.labeller import label
    from glve_cedt.components.evaluation.lexicon import load_lexicon

    assert label("No pneumothorax.", load_lexicon()) == {"pneumothorax": "absent", "no_finding": "present"}

import json

import pytest


@pytest.fixture
def answer(glve_here, tmp_path):
    """Runs a command in one of an unpacked archive's workspaces, and returns its JSON."""

    def run(command, home="workspace", env=None):
        return json.loads(glve_here(*command.split(), "--json", home=tmp_path / home, env=env).stdout)

    return run

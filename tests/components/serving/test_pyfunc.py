import base64
import io
import json
import os
import signal
import subprocess
import sys
import sysconfig
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from packaging.utils import canonicalize_name

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.serving.pyfunc import REQUIREMENTS, StudyTable
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.servers import HOST, Service, free_port

# Run under -S, which skips the .pth file of an editable install.
WITHOUT_THE_PACKAGE = """
import ast, importlib.util, json, pathlib, sys
import mlflow.pyfunc, pandas

installed = importlib.util.find_spec("glve_cedt") is not None
model = mlflow.pyfunc.load_model(sys.argv[1])
reports = model.predict(pandas.DataFrame(ast.literal_eval(sys.stdin.read())))["report"].tolist()
package = next(name for name in sys.modules if name.startswith("glve_cedt"))
importlib.import_module(f"{package}.components.data.images.dicom")  # as a DICOM file would
files = [module.__file__ for name, module in sys.modules.items() if name.startswith("glve_cedt")]
nodes = [node for file in files for node in ast.walk(ast.parse(pathlib.Path(file).read_bytes()))]
imports = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
imports += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
print(json.dumps({"installed": installed, "reports": reports, "files": files, "imports": imports}))
"""


def png(view, finding):
    file = io.BytesIO()
    draw_phantom(np.random.default_rng(702), [finding], view, 192).save(file, "PNG")
    return file.getvalue()


ROWS = [
    {"frontal": png("frontal", "cardiomegaly"), "lateral": png("lateral", "cardiomegaly")},
    {"frontal": b"", "lateral": png("lateral", "cardiomegaly")},
    {"frontal": png("frontal", "pleural_effusion")},
]


@pytest.fixture(scope="module")
def predictor(small_model):
    return glve_cedt.load(small_model.exported)


@pytest.fixture(scope="module")
def expected(predictor):
    reports = [predictor.report(**{view: file for view, file in row.items() if file}) for row in ROWS]
    assert reports[0] != reports[2]
    return reports


def test_a_version_loads_where_the_package_is_not_installed(small_model, expected, tmp_path):
    done = subprocess.run(
        [sys.executable, "-S", "-B", "-c", WITHOUT_THE_PACKAGE, small_model.exported],
        input=repr(ROWS),
        env={**os.environ, "PYTHONPATH": sysconfig.get_path("purelib")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    assert not seen["installed"]
    assert seen["reports"] == expected
    assert {Path(file) for file in seen["files"]} == set((small_model.exported / "code").rglob("*.py"))
    libraries = {name.partition(".")[0] for name in seen["imports"]} - sys.stdlib_module_names
    libraries.remove("glve_cedt")  # which stands for the version's own copy
    providers = packages_distributions()
    assert {canonicalize_name(providers[library][0]) for library in libraries} <= set(
        map(canonicalize_name, REQUIREMENTS)
    )
    pinned = {line.partition("==")[0] for line in (small_model.exported / "requirements.txt").read_text().split()}
    assert pinned == {"mlflow", *REQUIREMENTS}


@pytest.mark.server
def test_mlflow_models_serve_gives_the_same_reports(small_model, predictor, expected, tmp_path):
    port, log = free_port(0, ""), tmp_path / "log"
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", small_model.exported]
    command += ["--env-manager", "local", "--host", HOST, "--port", str(port)]
    env = {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    env["PYTHONDONTWRITEBYTECODE"] = "1"  # other tests share the exported folder
    client = requests.Session()
    client.trust_env = False

    def reports(rows):
        answer = client.post(f"{server.url}/invocations", json={"dataframe_records": rows})
        assert answer.ok, answer.text
        return [row["report"] for row in answer.json()["predictions"]]

    with log.open("wb") as output:
        process = subprocess.Popen(command, env=env, cwd=tmp_path, stdout=output, stderr=output, start_new_session=True)
    try:
        server = Service("model server", process, log, f"http://{HOST}:{port}")
        server.wait_for("/ping")
        rows = [{view: base64.b64encode(file).decode() for view, file in row.items()} for row in ROWS]
        assert reports([{"lateral": "", **row} for row in rows]) == expected
        assert reports(rows[2:]) == expected[2:]
        request = {"dataframe_records": rows[2:], "params": {"style": "conventional"}}
        [answer] = client.post(f"{server.url}/invocations", json=request).json()["predictions"]
        prediction = predictor.with_options("conventional").read(**ROWS[2])
        assert answer == {"report": prediction.report, "assessment": prediction.assessment, "warnings": []}
        assert reports([{"lateral": rows[1]["lateral"]}]) == expected[1:2]
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, b"", ""])
def test_rows_may_lack_a_lateral_image_and_keep_their_index(predictor, expected, missing):
    table = pd.DataFrame([ROWS[0], {**ROWS[2], "lateral": missing}], index=["x", "y"])
    assert StudyTable(predictor).predict(table)["report"].to_dict() == {"x": expected[0], "y": expected[2]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({**ROWS[2], "lateral": "lateral.png"}, "Row 1: `lateral` takes a file's bytes"),
        ({"frontal": b"text"}, "Row 1: the frontal file is not an image"),
        ({"frontal": None}, "Row 1 has no image"),
    ],
)
def test_a_bad_row_is_named(predictor, row, cause):
    with pytest.raises(InputError, match=cause):
        StudyTable(predictor).predict(pd.DataFrame([ROWS[0], row]))

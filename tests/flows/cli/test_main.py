import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --iu-xray nowhere", "nowhere doesn't exist"),
        ("run --preset tiny", "--iu-xray"),
        ("run --iu-xray empty --preset tiny --variant glve-cedt", "Pass --chestxray14 SRC"),
        ("up --iu-xray empty --preset tiny --variant glve-cedt", "--set extractor.pretrained=false"),
        ("run --iu-xray empty --chestxray14 empty --preset tiny --set train.epoch=1", "Did you mean train.epochs?"),
        ("run --iu-xray empty --chestxray14 empty --preset tiny --fresh trian", "Did you mean train?"),
        ("run --iu-xray empty --preset tiny --variant r2gen --promote", "ablation"),
        ("run --data empty", "KIND=SRC"),
        ("run --data mimic=empty", "Did you mean mimic-cxr?"),
        ("run --data padchest=empty --preset tiny --variant glve-cedt", "labels alone"),
        ("run --iu-xray empty --column patient=MRN", "--column is for"),
        ("run --iu-xray empty --numbering north", "write it as NAME=SRC"),
        ("run --iu-xray empty --preset tiny --set text.labeller=chexbert", "needs CheXbert's weights"),
        ("reproduce --iu-xray empty --preset tiny", "--chestxray14"),
        ("ingest iu-xray empty", "empty"),
        ("ingest mimic empty", "Unknown data set"),
        ("deploy --pool team", "PREFECT_API_URL"),
        ("export model", "No model is registered"),
    ],
)
def test_bad_input_gets_one_message(glve_here, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    done = glve_here(*arguments.split(), home=tmp_path / "home", cwd=tmp_path, status=2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout


def test_an_error_inside_a_flow_gets_one_message_too(run_glve, job, tmp_path):
    (tmp_path / "empty").mkdir()
    done = run_glve("run", *job.arguments, f"--iu-xray={tmp_path / 'empty'}", status=2)
    assert done.stderr.count("Error:") == 1 and "empty" in done.stderr.splitlines()[-1]


def test_help_imports_no_heavy_library():
    script = "import sys, glve_cedt.flows.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "prefect", "mlflow", "pandas", "numpy", "pydantic"} & set(loaded)

"""Static checks of the team's compose file. They start no container."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import yaml

from glve_cedt.infra.privacy import QUIET

ROOT = Path(__file__).resolve().parents[3]
FILE = ROOT / "infra" / "deploy" / "compose.yaml"
EXAMPLE = ROOT / "infra" / "deploy" / "compose.env.example"
SERVICES = yaml.safe_load(FILE.read_bytes())["services"]
PASSWORDS = dict(line.split("=") for line in EXAMPLE.read_text().splitlines() if not line.startswith("#"))


def words(service):
    return [*service.get("command", ()), *service["environment"].values()]


def port_of(name):
    if name == "postgres":
        return "5432"
    [port] = re.findall(r"(?:--port|-s3\.port)=(\d+)", " ".join(SERVICES[name]["command"]))
    return port


def test_ports_are_published_on_loopback_and_the_database_not_at_all():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {name: [f"127.0.0.1:{port_of(name)}:{port_of(name)}"] for name in ("s3", "mlflow", "prefect")}
    assert not any("network_mode" in service for service in SERVICES.values())


def test_seaweedfs_offers_other_containers_nothing_but_s3():
    assert {"-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=0.0.0.0"} <= set(SERVICES["s3"]["command"])


def test_every_secret_is_required_and_has_no_default():
    used = set()
    for service in SERVICES.values():
        for name, value in service["environment"].items():
            if re.search("PASSWORD|SECRET|AUTH", name):
                required = re.fullmatch(r"(?:glve:)?\$\{(\w+):\?.+\}", value)
                assert required, name
                used.add(required[1])
        assert not re.search(r"://[^/\s]*:[^/\s]*@", " ".join(words(service))), "a password in an address"
    assert dict.fromkeys(used, "") == PASSWORDS


def test_clients_have_the_credentials_of_their_servers():
    variables = {name: service["environment"] for name, service in SERVICES.items()}
    for client in ("bucket", "mlflow", "worker"):
        assert variables["s3"].items() <= variables[client].items()
    for client in ("mlflow", "prefect"):
        assert variables[client]["PGPASSWORD"] == variables["postgres"]["POSTGRES_PASSWORD"]
    assert variables["worker"]["PREFECT_API_AUTH_STRING"] == variables["prefect"]["PREFECT_SERVER_API_AUTH_STRING"]


def test_no_service_phones_home():
    document = yaml.safe_load(FILE.read_bytes())
    assert document["x-quiet"] == QUIET
    for name in SERVICES.keys() - {"postgres", "s3"}:
        assert QUIET.items() <= SERVICES[name]["environment"].items(), name
    assert "-master.telemetry=false" in SERVICES["s3"]["command"]


def test_every_address_is_that_of_a_service_which_starts_first():
    needs = {name: set(service.get("depends_on", ())) for name, service in SERVICES.items()}
    for name in TopologicalSorter(needs).static_order():
        needs[name] = needs[name].union(*(needs[other] for other in needs[name]))
    hosts = set()
    for name, service in SERVICES.items():
        for host, port in re.findall(r"://(?:\w+@)?([a-z]\w*):(\d+)", " ".join(words(service))):
            assert host in needs[name] and port == port_of(host), (name, host)
            hosts.add(host)
    assert hosts == {"postgres", "s3", "mlflow", "prefect"}


def test_whatever_is_waited_for_can_become_ready():
    for service in SERVICES.values():
        for name, wait in service.get("depends_on", {}).items():
            if wait["condition"] == "service_healthy":
                assert port_of(name) in " ".join(SERVICES[name]["healthcheck"]["test"])
            else:
                assert SERVICES[name]["restart"] == "no"


def test_mlflow_answers_to_the_worker_and_to_the_host():
    [allowed] = [word for word in SERVICES["mlflow"]["command"] if word.startswith("--allowed-hosts=")]
    inside = SERVICES["worker"]["environment"]["MLFLOW_TRACKING_URI"].removeprefix("http://")
    assert {inside, f"127.0.0.1:{port_of('mlflow')}"} <= set(allowed.partition("=")[2].split(","))


def test_the_databases_in_use_are_created():
    created = re.findall(r"CREATE DATABASE (\w+);", FILE.read_text())
    assert sorted(created) == sorted(re.findall(r"@postgres:\d+/(\w+)", FILE.read_text())) != []


def test_the_image_is_built_from_the_package_and_nothing_else():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    kept = {rule[1:] for rule in rules if rule.startswith("!")}
    assert rules[0] == "*"
    assert kept == {*folders, "pyproject.toml", "constraints.txt", "README.md"}
    assert rules.index("**/.*") > rules.index("!infra")  # any .env below infra/


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("passwords", ["infra/deploy/.env", "infra/.env"])
def test_git_ignores_the_passwords(passwords):
    assert subprocess.run(["git", "check-ignore", "--quiet", passwords], cwd=ROOT).returncode == 0


@pytest.fixture(scope="module")
def config():
    """Compose's own reading of the file, which needs no engine."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            break
    else:
        pytest.skip("needs `docker compose` or docker-compose on PATH")
    arguments = [*command, "--file", FILE, "--env-file", EXAMPLE, "config", "--format", "json"]
    return lambda passwords: subprocess.run(arguments, env=os.environ | passwords, capture_output=True, text=True)


def test_compose_accepts_the_file(config):
    done = config({name: f"{name}-value" for name in PASSWORDS})
    assert (done.returncode, done.stderr) == (0, "")
    worker = json.loads(done.stdout)["services"]["worker"]
    assert worker["environment"]["AWS_SECRET_ACCESS_KEY"] == "S3_PASSWORD-value"
    assert Path(worker["build"]["context"], worker["build"]["dockerfile"]).samefile(
        ROOT / "infra" / "deploy" / "Dockerfile"
    )


@pytest.mark.parametrize("empty", PASSWORDS)
def test_compose_refuses_an_empty_password(config, empty):
    done = config(dict.fromkeys(PASSWORDS, "value") | {empty: ""})
    assert done.returncode and empty in done.stderr

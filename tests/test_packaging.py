import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_the_wheel_gets_every_folder_of_code():
    """setuptools can't find packages across several mapped folders, so pyproject.toml lists them."""
    files = (file for top in ("components", "flows", "infra", "models") for file in (CHECKOUT / top).rglob("*.py"))
    folders = {".".join(["glve_cedt", *file.parent.relative_to(CHECKOUT).parts]) for file in files}
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {"glve_cedt", *folders}

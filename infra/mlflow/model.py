"""Writing an MLflow model that carries the code it runs, so that it loads where this package is not installed."""

import tempfile
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from glve_cedt.infra.steps.provenance import PACKAGE, source_files
from glve_cedt.infra.storage.files import digest


def save_mlflow_model(target: Path, data: Path, loader: str, requirements: Sequence[str]) -> None:
    """`loader` is the module with `_load_pyfunc(data)`. The model takes a study's image files and gives its report."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    signature = ModelSignature(
        Schema([ColSpec("binary", "frontal"), ColSpec("binary", "lateral", required=False)]),
        Schema([ColSpec("string", "report")]),
    )
    with tempfile.TemporaryDirectory(dir=target.parent) as code, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # one would be a patient's image
        package = _copy_code(loader, Path(code))
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=f"{package}.{loader}",
            data_path=str(data),
            code_paths=[str(Path(code) / package)],
            signature=signature,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", *requirements)],
        )


def _copy_code(module: str, root: Path) -> str:
    """The copy is a package of its own name, so that it shadows neither the installed one nor another version's."""
    texts = {
        Path(*name.split(".")[1:-1], file.name): file.read_text(encoding="utf-8")
        for name, path in source_files(module).items()
        for file in (path, *path.parent.glob(f"{path.stem}.yaml"))
        if path.name != "__init__.py"
    }
    package = f"{PACKAGE}_{digest(sorted(texts.values()))}"
    for place, text in texts.items():
        (root / package / place.parent).mkdir(parents=True, exist_ok=True)
        (root / package / place).write_text(text.replace(f"from {PACKAGE}.", f"from {package}."), encoding="utf-8")
        for folder in place.parents:
            (root / package / folder / "__init__.py").touch()
    return package

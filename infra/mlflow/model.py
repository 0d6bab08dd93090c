"""Writing an MLflow model that carries the code it runs, so that it loads where this package is not installed."""

import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from glve_cedt.infra.steps.provenance import PACKAGE, import_path, imported_modules, library_version, own_modules
from glve_cedt.infra.storage.files import digest, sha256


def save_mlflow_model(target: Path, data: Path, loader: str, requirements: Sequence[str], crop_rule: str) -> None:
    """`loader` is the module with `_load_pyfunc(data)`. The model takes a study's image files and gives its report."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import Array, Map, Object, Property

    probability = Property("probability", "double", required=False)
    assessment = Map(Object([probability, Property("state", "string"), Property("verified", "boolean")]))
    texts = Array(DataType.string)
    signature = ModelSignature(
        inputs=Schema([ColSpec("binary", view, required=False) for view in ("frontal", "lateral")]),
        outputs=Schema([ColSpec("string", "report"), ColSpec(assessment, "assessment"), ColSpec(texts, "warnings")]),
        params=ParamSchema([ParamSpec("style", "string", ""), ParamSpec("input_check", "boolean", True)]),
    )
    with tempfile.TemporaryDirectory(dir=target.parent) as code, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be a patient's image
        package = _copy_code(loader, Path(code))
        _copy_own_code(crop_rule, Path(code))
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=package + loader.removeprefix(PACKAGE),
            data_path=str(data),
            code_paths=list(map(str, Path(code).iterdir())),
            signature=signature,
            pip_requirements=[f"{name}=={library_version(name)}" for name in ("mlflow", *requirements)],
        )


def _copy_code(module: str, root: Path) -> str:
    """Copy the files that `module` needs into a package that is named by their content, and return that name."""
    files = {Path("__init__.py"): Path(__file__).with_name("carried_package.py")}
    for name, found in imported_modules(module).items():
        folder = import_path(name, found).parent.relative_to(PACKAGE)
        files |= {folder / file.name: file for file in (found.path, found.data_file) if file}
    package = f"{PACKAGE}_{digest({str(place): sha256(file) for place, file in files.items()})}"
    for place, file in files.items():
        (root / package / place.parent).mkdir(parents=True, exist_ok=True)
        for folder in place.parents:
            (root / package / folder / "__init__.py").touch()
        shutil.copyfile(file, root / package / place)
    return package


def _copy_own_code(function: str, root: Path) -> None:
    """Copy the source files of a user's function. They keep their names, and MLflow puts them on the import path."""
    for name, module in own_modules(function).items():
        place = root / import_path(name, module)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module.path, place)

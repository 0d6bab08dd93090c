"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run. It travels inside each model version."""

from pathlib import Path
from typing import Any

import pandas as pd

from glve_cedt.components.data.images.loading import load_radiograph
from glve_cedt.components.data.images.radiograph import Radiograph
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.infra.errors import InputError

REQUIREMENTS = (
    "huggingface_hub",
    "imagecodecs",
    "numpy",
    "pandas",
    "pillow",
    "pydantic",
    "pydicom",
    "python-dateutil",
    "python-gdcm",
    "pyyaml",
    "safetensors",
    "scipy",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)


class StudyTable:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row is a study, with its files' bytes. The results keep the rows' index."""
        predictor, studies = self.predictor.with_options(**params or {}), model_input.reindex(columns=list(VIEWS))
        predictions = (predictor.read(**_images(row, cells)) for row, cells in studies.iterrows())
        rows = [(one.report, one.assessment, one.warnings) for one in predictions]
        return pd.DataFrame(rows, index=model_input.index, columns=["report", "assessment", "warnings"])


def _images(row: object, cells: pd.Series) -> dict[str, Radiograph]:
    given = {view: cell for view, cell in cells.dropna().items() if cell not in ("", b"")}
    if not given:
        raise InputError(f"Row {row} has no image. Put a file's bytes in its `frontal` or `lateral` column.")
    for view, cell in given.items():
        if not isinstance(cell, bytes | bytearray):  # a path is refused too: a server would open it for anyone
            raise InputError(f"Row {row}: `{view}` takes a file's bytes, as from Path(...).read_bytes().")
    return {view: load_radiograph(bytes(cell), f"Row {row}: the {view} file") for view, cell in given.items()}


def _load_pyfunc(data_path: str) -> StudyTable:
    return StudyTable(Predictor(Path(data_path)))

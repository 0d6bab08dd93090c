"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run. It travels inside each model version."""

from pathlib import Path
from typing import Any

import pandas as pd

from glve_cedt.components.data.images.loading import load_radiograph
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.study_images import GivenImage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import allow

REQUIREMENTS = (
    "huggingface_hub",
    "imagecodecs",
    "joblib",
    "numpy",
    "pandas",
    "pillow",
    "pydantic",
    "pydicom",
    "python-dateutil",
    "python-gdcm",
    "pyyaml",
    "rich",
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
        predictor = self.predictor.with_options(**params or {})
        rows = []
        for row, cells in model_input.reindex(columns=list(VIEWS)).iterrows():
            prediction = predictor.read_study(_images(row, cells), with_crops=False)
            rows.append((prediction.report, prediction.assessment, prediction.warnings))
        return pd.DataFrame(rows, index=model_input.index, columns=["report", "assessment", "warnings"])


def _images(row: object, cells: pd.Series) -> list[GivenImage]:
    given = {view: cell for view, cell in cells.dropna().items() if cell not in ("", b"")}
    if not given:
        raise InputError(f"Row {row} has no image. Put a file's bytes in its `frontal` or `lateral` column.")
    images = []
    for view, cell in given.items():
        if not isinstance(cell, bytes | bytearray):  # a path is refused too: a server would open it for anyone
            raise InputError(f"Row {row}: `{view}` takes a file's bytes, as from Path(...).read_bytes().")
        images.append(GivenImage(load_radiograph(bytes(cell), f"Row {row}: the {view} file"), view))
    return images


def _load_pyfunc(data_path: str) -> StudyTable:
    predictor = Predictor(Path(data_path))
    allow(predictor.model.crop_rule)  # it is part of the code that the model carries, which MLflow was asked to run
    predictor.load_networks(with_crops=False)
    return StudyTable(predictor)

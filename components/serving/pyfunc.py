"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run. It travels inside each model version."""

from pathlib import Path
from typing import Any

import pandas as pd

from glve_cedt.components.data.images.loading import load_radiograph
from glve_cedt.components.data.images.radiograph import Radiograph
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.serving.reporter import Reporter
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
    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row is a study, with its files' bytes. The results keep the rows' index."""
        reporter, studies = self.reporter.with_options(**params or {}), model_input.reindex(columns=list(VIEWS))
        predictions = (reporter.read(**_images(row, cells)) for row, cells in studies.iterrows())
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
    return StudyTable(Reporter(Path(data_path)))

"""What `glve_cedt.load` gives: a model that takes arrays and DataFrames, or a pretrained GLVE."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from glve_cedt.components.data.images.batches import whole
from glve_cedt.components.data.images.loading import ImageSource, load_image, to_square
from glve_cedt.components.data.table_io import FrameTable, is_frame
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reader import ensemble
from glve_cedt.components.reader.description import READER_FILE
from glve_cedt.components.reader.ensemble import BackboneSpec
from glve_cedt.components.release.references import locate, open_located
from glve_cedt.components.serving.given_studies import find_studies, read_study_list
from glve_cedt.components.serving.many_studies import read_each, result_of
from glve_cedt.components.serving.result_files import result_row
from glve_cedt.components.writer import pretraining
from glve_cedt.infra.devices import prediction_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.machine import keeping_freed_memory
from glve_cedt.infra.own_code import allow
from glve_cedt.infra.settings import ExtractorSettings
from glve_cedt.models.cedt import Cedt
from glve_cedt.models.glve import Extraction, Glve, GlveClassifier

if TYPE_CHECKING:
    import pandas as pd


def load(
    ref: str | int | Path = "champion",
    style: str | None = None,
    input_check: bool = True,
    device: str = "auto",
    own_code: str | None = None,
) -> "Model | PretrainedGlve":
    """`style` is `grounded` or `conventional`. Without one, a model with a calibrated reader is grounded.

    `own_code` is the `module:function` of a crop rule that the model may import. The whole model is in memory
    afterwards, so it goes on working if its files are removed.
    """
    allow(own_code or "")
    folder, name = locate(ref)
    is_extractor = any((folder / file).is_file() for file in (ensemble.DESCRIPTION_FILE, pretraining.DESCRIPTION_FILE))
    if is_extractor and not (folder / READER_FILE).is_file():
        return PretrainedGlve.load(folder, prediction_device(str(device)))
    model = open_located(Model, folder, name, style, input_check, device)
    model.load_networks()
    return model


@dataclass(frozen=True)
class ShownPrediction(Prediction):
    """It shows itself in a notebook."""

    synthetic: bool = False

    def _repr_html_(self) -> str:
        from glve_cedt.components.reporting.page import render_prediction  # Matplotlib is slow to import

        return render_prediction(self, self.synthetic)


class Model(Predictor):
    def report(self, *images: Any, frontal: ImageSource | None = None, lateral: ImageSource | None = None) -> Any:
        """One study's report or, for a DataFrame of studies, a Series of reports."""
        if len(images) == 1 and is_frame(images[0]):
            return self.predict(images[0])["report"]
        return super().report(*images, frontal=frontal, lateral=lateral)

    def read(self, *images: Any, frontal: ImageSource | None = None, lateral: ImageSource | None = None) -> Any:
        """One study's prediction or, for a DataFrame of studies, what `predict` gives."""
        if len(images) == 1 and is_frame(images[0]):
            return self.predict(images[0])
        prediction = super().read(*images, frontal=frontal, lateral=lateral)
        return ShownPrediction(
            **{name: getattr(prediction, name) for name in Prediction.__dataclass_fields__}, synthetic=self.synthetic
        )

    @keeping_freed_memory()
    def predict(self, table: "pd.DataFrame | str | PathLike[str]") -> "pd.DataFrame":
        """From what `glve predict` takes as a table or a folder, or a DataFrame like it, to the columns of `--out`.

        A DataFrame with a row for each study lends the result its index.
        """
        import pandas as pd

        index = None
        if isinstance(table, str | PathLike):
            path = Path(table).expanduser()
            wanted = find_studies(path, self.input_check) if path.is_dir() else read_study_list(path)
        elif is_frame(table):
            wanted = read_study_list(FrameTable.of(table, "The DataFrame"))
            index = table.index if len(table) == len(wanted) else None
        else:
            raise InputError(
                f"predict takes a DataFrame or a table's path, not a {type(table).__name__}. For one study, call read."
            )
        rows = []
        for answer in read_each(self, wanted, in_threads=True):
            result = result_of(self, answer, is_one_of_many=True)
            rows.append(result_row(result, answer.given, answer.facts, self.name, self.model.assessed))
        results = pd.DataFrame(rows, index=index)
        return results.astype({name: float for name in results if name.endswith("_probability")})

    @property
    def glve(self) -> Glve:
        return self.model.glve.network

    @property
    def cedt(self) -> Cedt | None:
        """None for a reader alone."""
        return self.model.writer.transformer if self.model.writer_description else None

    def extract(self, *images: ImageSource) -> Extraction:
        """What GLVE makes of each image: its grids, logits, maps and crop, as tensors."""
        return _extract(self.glve, self.model.glve.spec.backbone, images)


@dataclass(frozen=True)
class PretrainedGlve:
    """A registered extractor. Its logits are not calibrated, and it writes no report."""

    network: Glve | GlveClassifier
    findings: tuple[str, ...]  # of its logits
    sizes: BackboneSpec | ExtractorSettings

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "PretrainedGlve":
        network, findings, sizes = pretraining.load_pretrained(folder)
        return cls(network.to(device), tuple(findings), sizes)

    @property
    def glve(self) -> Glve:
        return self.network.extractor if isinstance(self.network, GlveClassifier) else self.network

    def extract(self, *images: ImageSource) -> Extraction:
        return _extract(self.network, self.sizes, images)


@torch.no_grad()
def _extract(
    network: Glve | GlveClassifier, sizes: BackboneSpec | ExtractorSettings, images: tuple[ImageSource, ...]
) -> Extraction:
    if not images:
        raise InputError("There is no image to extract from. Give at least one.")
    squares = [to_square(load_image(image), sizes.resize) for image in images]
    return network(whole(squares, sizes.image_size).to(next(network.parameters()).device))

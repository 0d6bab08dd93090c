"""A probe: what a model makes of fixed inputs. It is stored with each version, and repeated when that is loaded.

The weights alone don't decide an answer. Other code would crop another region or decode other words, without an error.
The probe covers all from the pixels to the probabilities and the drafts. The states and the report's form follow the
installed release.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from glve_cedt.components.data.images.batches import whole
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.stored_model import PreparedBatch, StoredModel
from glve_cedt.components.inference.study_images import GivenImage, prepare_study
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.writer.model import Prompt, decode
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.descriptions import PROBE_FILE, read_description, write_description
from glve_cedt.models import END

FORMAT_VERSION = 1
TOLERANCE = 1e-3  # of an output's largest value, or of 1
STUDIES, HEAT_MAPS = 2, 24
SIDE = 300  # pixels
TOKENS = 8
KEPT = 48  # values of an output, for each study
CROP_RULE = "crop rule"


@dataclass(frozen=True)
class Probe:
    outputs: dict[str, list[list[float]]]  # by the part of the model, a row for each input

    @classmethod
    @torch.no_grad()
    def of(cls, model: StoredModel) -> "Probe":
        return cls({part: _sampled(values) for part, values in _outputs(model)})

    def save(self, folder: Path) -> None:
        write_description(folder / PROBE_FILE, self, FORMAT_VERSION)

    @classmethod
    def load(cls, folder: Path) -> "Probe | None":
        """Earlier releases stored none."""
        if not (folder / PROBE_FILE).is_file():
            return None
        with read_description(folder / PROBE_FILE, cls, FORMAT_VERSION) as probe:
            return probe

    def gaps(self, other: "Probe") -> dict[str, np.ndarray]:
        """By part, the largest difference in each row, on the scale of TOLERANCE."""
        gaps = {}
        for part, rows in self.outputs.items():
            ours, theirs = np.array(rows), np.array(other.outputs.get(part, ()))
            apart = abs(ours - theirs) if ours.shape == theirs.shape else np.full(ours.shape, np.inf)
            gaps[part] = apart.max(axis=1) / max(1, abs(ours).max())
        return gaps

    def first_difference(self, other: "Probe") -> str | None:
        """On another device, rounding may tip one study's choice of a crop or a word. Other code changes both studies.

        The crop rule has inputs of its own, which are the same on every device, so all of its answers must agree.
        """
        for part, gaps in self.gaps(other).items():
            if (gaps.max() if part == CROP_RULE else gaps.min()) > TOLERANCE:
                return part
        return None


def check_probe(model: StoredModel, name: str) -> None:
    """Refuses a model that answers otherwise than when it was registered. A model that has passed is not run again."""
    stored = None if model.is_probed else Probe.load(model.folder)
    if stored and (part := stored.first_difference(Probe.of(model))):
        packaged = str(model.folder.parent.parent.absolute())
        raise InputError(
            f"{name} doesn't answer here as it did when it was registered: its {part} gives other results on "
            f"{model.device}. It was made with other code. Install that code, which its card names. Or, if you trust "
            f"the model, run the copy that it carries: mlflow.pyfunc.load_model({packaged!r}) in Python."
        )
    model.is_probed = True


def _outputs(model: StoredModel) -> Iterator[tuple[str, Tensor | np.ndarray]]:
    """In the order in which the parts run, so that the first difference is the cause of the others."""
    films = [Image.fromarray(_film(number)) for number in range(STUDIES)]
    studies = [prepare_study([GivenImage(film, VIEWS[0])], model.image_sides, refuse=False) for film in films]
    batch, glve = PreparedBatch(model, studies), model.glve
    [extraction] = batch.extractions(glve)
    yield "global branch", extraction.grids[0]
    if extraction.boxes is not None:
        yield CROP_RULE, _crops(glve, extraction.heat.shape[-1], model.device)
        yield "crop", extraction.boxes
        yield "local branch", extraction.grids[1]
    if reader := model.reader:
        outputs, check = batch.reader_outputs(), reader.input_check
        yield "finding heads", outputs.mean_logits[:, 0]
        assessments = reader.description.calibration.assess(outputs.mean_logits, outputs.present, outputs.features)
        yield "calibration", assessments.probabilities
        squares = [study.images[0].squares[check.spec.backbone.resize] for study in studies]
        yield "input check", check.classifiers(check.inputs_of(squares))
    if model.writer_description:
        yield from _writer_outputs(model, *next(batch.writer_inputs()))


def _writer_outputs(model: StoredModel, features: Tensor, mask: Tensor) -> Iterator[tuple[str, Tensor | np.ndarray]]:
    writer = model.writer
    prompts = [Prompt(frozenset(writer.findings[number : number + 1])) for number in range(STUDIES)]
    rows = features.new_tensor([prompt.row(writer) for prompt in prompts]) if writer.findings else None
    tokens = (END + torch.arange(TOKENS, device=features.device)) % len(writer.vocabulary)
    yield "transformer", writer.transformer(features, mask, tokens.expand(STUDIES, -1), rows)
    drafts = decode(writer, features, mask, prompts, min_tokens=TOKENS, max_tokens=TOKENS)
    yield "decoding", np.array([list(draft.encode()[:KEPT].ljust(KEPT)) for draft in drafts])


def _crops(glve: Ensemble, cells: int, device: torch.device) -> Tensor:
    """For hot spots of many places and sizes. No value lies near a threshold that a user would choose."""
    spots = [_spots(cells, number, count=1 + number % 3) for number in range(HEAT_MAPS)]
    heat = (np.floor(64 * np.array(spots)) + 0.37) / 65
    images = whole([_film(number, side=64) for number in range(HEAT_MAPS)], glve.spec.backbone.image_size)
    return glve.network.place_crop(images.to(device), torch.from_numpy(heat).float().to(device))


def _film(number: int, side: int = SIDE) -> np.ndarray:
    """A smooth picture with some fine stripes."""
    stripes = np.arange(side)[:, None] // 5 % 2
    return (30 + 180 * _spots(side, number, count=5) + 12 * stripes).astype(np.uint8)


def _spots(side: int, number: int, count: int) -> np.ndarray:
    """Between 0 and 1. No random generator is used, since a library's next version may change its numbers."""
    y, x = (np.indices((side, side)) + 0.5) / side
    picture = np.zeros((side, side))
    for spot in range(7 * number + 1, 7 * number + 1 + count):
        left, top, size = (spot * np.array([0.8192, 0.6710, 0.5497])) % 1
        picture += np.exp(-((x - left) ** 2 + (y - top) ** 2) / (0.1 + 0.4 * size) ** 2)
    return picture / picture.max()


def _sampled(values: Tensor | np.ndarray) -> list[list[float]]:
    rows = torch.as_tensor(values).flatten(1).cpu().double().nan_to_num()
    columns = np.unique(np.linspace(0, rows.shape[1] - 1, KEPT).astype(int))
    return rows[:, columns].round(decimals=6).tolist()

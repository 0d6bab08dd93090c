"""Predictions for a run's or an audit's studies. A run's seeds, styles and thresholds share the reader's outputs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from glve_cedt.components.data.records import Study
from glve_cedt.components.inference import cached_studies as ingested
from glve_cedt.components.inference.cached_studies import Faults, check_inputs
from glve_cedt.components.inference.prediction import Prediction, read_predictions
from glve_cedt.components.reader.description import ReaderDescription, reader_folder
from glve_cedt.components.reader.input_check import WEIGHTS_FILE as CHECK_WEIGHTS
from glve_cedt.components.reader.reading import read
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.storage.files import digest, sha256


def reader_outputs(session: Session, reader: Path, studies: Sequence[Study]) -> Artifact:
    """The folder of the members' `Outputs` for the studies."""
    return ensemble_outputs(session, Artifact(reader, ReaderDescription.load(reader).ensemble), studies)


def ensemble_outputs(session: Session, ensemble: Artifact, studies: Sequence[Study]) -> Artifact:
    return session.steps.run("read", f"Reading {_called(studies)}", partial(read, ensemble, studies)).output


def input_faults(session: Session, model: Artifact, studies: Sequence[Study]) -> Faults | None:
    """What the model's input check finds in the studies. None if it has no such check."""
    reader = reader_folder(model.folder)
    if not reader:
        return None
    check = Artifact(
        reader, digest(sha256(reader / CHECK_WEIGHTS), ReaderDescription.load(reader).calibration.tested_views)
    )
    return session.steps.run("read", f"Checking {_called(studies)}", partial(check_inputs, check, studies)).result


def predict(
    session: Session,
    model: Artifact,
    studies: Sequence[Study],
    style: str,
    faults: Faults | None,
    cache_features: bool = False,
) -> tuple[list[Prediction], str]:
    """Also returns the address at which any worker finds them. Without `faults`, the input check is off.

    With `cache_features`, other seeds and styles share GLVE's results. Without it, one pass feeds heads and writer.
    """
    reader, outputs = reader_folder(model.folder), None
    if reader and (cache_features or reader == model.folder):
        outputs = reader_outputs(session, reader, studies)
    call = partial(ingested.predict, model, studies, style, outputs, faults, cache_features)
    step = session.steps.run("generate", f"Writing {style} reports for {_called(studies)}", call)
    return read_predictions(step.output.folder), step.output_uri


def _called(studies: Sequence[Study]) -> str:
    return f"{len(studies):,} {'studies' if studies[0].report else 'labelled studies'} ({studies[0].split})"

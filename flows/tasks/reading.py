"""What a stored reader makes of a split's studies. All seeds, styles and thresholds share one pass of its networks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import ingested as reading
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.steps.context import Artifact


def read(session: Session, reader: Path, studies: Sequence[Study]) -> Path:
    """The folder of the studies' `Outputs`."""
    ensemble = Artifact(reader, ReaderDescription.load(reader).ensemble)
    activity = f"Reading the {studies[0].split} split's {'studies' if studies[0].report else 'labelled images'}"
    return session.steps.run("read", activity, partial(reading.read, ensemble, studies)).output.folder


def assess(session: Session, reader: Path, studies: Sequence[Study]) -> Assessments:
    outputs = Outputs.load(read(session, reader, studies))
    return ReaderDescription.load(reader).calibration.assess(outputs.mean_logits, outputs.present)

"""The step that calibrates a reader from its members' out-of-fold predictions. It runs no network."""

from collections.abc import Sequence

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.calibration import calibrate
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.maps import mean_boxes, score_maps
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import left_out_by
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.infra.steps.context import Artifact


def calibrate_members(
    members: Sequence[Artifact],
    ensemble: Artifact,
    training: Sequence[Study],
    findings: Sequence[str],
    synthetic: bool,
    settings: FindingSettings,
) -> ReaderDescription:
    left_out = [study for fold in left_out_by(training, len(members)) for study in fold]
    outputs = Outputs.load(*(member.folder for member in members))
    calibration, boxes = calibrate(left_out, findings, outputs, settings), mean_boxes(training)
    maps = score_maps(left_out, findings, outputs.peaks, boxes)
    return ReaderDescription(ensemble.fingerprint, synthetic, calibration, boxes, maps)

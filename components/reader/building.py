"""The steps from trained members to a stored reader: joining them, calibrating them, and adding the input check."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glve_cedt.components.data.cells import ADULT
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.calibration import calibrate, withholding_broken
from glve_cedt.components.reader.description import ReaderDescription, profiles
from glve_cedt.components.reader.ensemble import MEMBERS_FILE, Ensemble, Outputs, read_spec
from glve_cedt.components.reader.localisation import SIDE, ZONE, mean_boxes, score_maps
from glve_cedt.components.reader.starting_point import StartingPoint
from glve_cedt.components.reader.targets import Patients, left_out_by
from glve_cedt.infra.settings import FindingSettings
from glve_cedt.infra.steps.folder import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic, copy_folder
from glve_cedt.infra.storage.tensors import read_tensors

MIN_PATIENTS_WITH_AGES = 50
STRAY_CHILDREN = 0.01  # of the patients


def join_members(members: Sequence[Artifact], start: StartingPoint, *, context: StepContext) -> None:
    """The step's output is the ensemble. Members that left the backbone frozen share one copy of it."""
    spec = replace(read_spec(members[0].folder), members=len(members))
    network = spec.build(start.load if spec.frozen else None)
    weights = network.state_dict()
    for place, member in enumerate(members):
        for name, value in read_tensors(member.folder / MEMBERS_FILE).items():
            weights[name.replace(".0.", f".{place}.", 1)].copy_(value)  # as in global_branch.heads.0.bias
    with atomic(context.output) as folder:
        Ensemble(spec, network).save(folder)


def assemble_reader(
    ensemble: Artifact, check: Artifact, description: ReaderDescription, *, context: StepContext
) -> None:
    """The step's output is the reader."""
    with atomic(context.output) as folder:
        for part in (ensemble, check):
            copy_folder(part.folder, folder)
        description.save(folder)


def calibrate_members(
    members: Sequence[Artifact],
    ensemble: Artifact,
    training: Sequence[Study],
    findings: Sequence[str],
    synthetic: bool,
    settings: FindingSettings,
    validation: Sequence[Study] = (),
    of_validation: Sequence[Artifact] = (),
    seen_before: Patients = frozenset(),
) -> ReaderDescription:
    """From the members' out-of-fold predictions.

    A state that clearly breaks its bound on the `validation` studies, whose `Outputs` are given, is withheld.
    """
    folds = left_out_by(training, len(members), seen_before)
    left_out = [study for fold in folds for study in fold]
    outputs = Outputs.load(*(member.folder for member in members))
    calibration, boxes = calibrate(left_out, findings, outputs, settings), mean_boxes(training)
    if validation:
        validation_outputs = Outputs.load(*(part.folder for part in of_validation))
        calibration = withholding_broken(calibration, validation, validation_outputs)
    maps = score_maps(left_out, findings, outputs.peaks, boxes)
    assessments = calibration.assess(outputs.mean_logits, outputs.present)
    sides, zones = (axis.score(left_out, assessments, outputs.peaks, outputs.present[:, 0]) for axis in (SIDE, ZONE))
    read_by = np.repeat(range(len(folds)), list(map(len, folds)))
    ages, summaries = known_ages(training), profiles(left_out, assessments, outputs.features, read_by)
    return ReaderDescription(ensemble.fingerprint, synthetic, calibration, boxes, maps, sides, ages, summaries, zones)


def known_ages(training: Sequence[Study]) -> tuple[float, float] | None:
    """The training patients' ages, in whole years. A few children among adults don't teach a child's chest."""
    ages = list({study.person: study.age for study in training if study.age is not None}.values())
    if len(ages) < MIN_PATIENTS_WITH_AGES:
        return None
    youngest = max(min(ages), min(ADULT, float(np.quantile(ages, STRAY_CHILDREN))))
    return math.floor(youngest), math.floor(max(ages))

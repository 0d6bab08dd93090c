"""A prediction as a DICOM Structured Report (TID 1500) in its source's study: preliminary, unverified, for research."""

import hashlib
import uuid
from collections.abc import Sequence
from typing import Any

from highdicom import ContributingEquipment, sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.text.wording import listed
from glve_cedt.components.writer.editor.finding_names import by_urgency, noun
from glve_cedt.infra.storage.files import digest

MAKER, OWN_SCHEME = "glve-cedt", "99GLVE"
RESEARCH = "For research only. Written by a model, and verified by nobody. Not for patient care."
SYNTHETIC = "The model was trained on synthetic phantoms."
SERIES_NUMBER = 9001
# A report must have these, and highdicom copies them from its source. They may be empty.
COPIED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
)
SNOMED = {
    "atelectasis": "46621007",
    "cardiomegaly": "8186001",  # pydicom's code of that name is another concept
    "consolidation": "95436008",
    "edema": "19242006",
    "emphysema": "87433001",
    "fracture": "125605004",
    "mass": "4147007",
    "nodule": "27925004",
    "pleural_effusion": "60046008",
    "pneumonia": "233604007",
    "pneumothorax": "36118008",
}
DICOM_CODES = {"lung_opacity": "112001", "infiltration": "112121"}
STATES = {
    PRESENT: Code("52101004", "SCT", "Present"),
    POSSIBLE: Code("possible", OWN_SCHEME, "Possible"),
    INDETERMINATE: Code("373068000", "SCT", "Undetermined"),
    ABSENT: Code("272519000", "SCT", "Absent"),
}
PROBABILITY, RADIOGRAPHY = Code("122157", "DCM", "Probability"), Code("43468-8", "LN", "XR unspecified body region")
TEXTS = {"findings": codes.DCM.Finding, "impression": codes.DCM.Impression, "limits": codes.DCM.Comment}


def structured_report(prediction: Prediction, sources: Sequence[Dataset], version: str, synthetic: bool) -> Dataset:
    """Its UIDs come from the study and the `version`, so a PACS takes a second copy for the first."""
    for keyword in COPIED:
        sources[0].setdefault(keyword, None)
    seed, device = (str(sources[0].StudyInstanceUID), version), _uid("device", version)
    model = prediction.model.partition(" in ")[0][-64:]  # an export's name ends in its path
    observer = sr.DeviceObserverIdentifyingAttributes(device, manufacturer_name=MAKER, model_name=model)
    assessed = [finding for finding in by_urgency(prediction.states) if prediction.states[finding] != NOT_ASSESSED]
    groups = [_finding_group(prediction, finding, sources, _uid(finding, *seed), model) for finding in assessed]
    [root] = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, observer)
        ),
        procedure_reported=RADIOGRAPHY,
        imaging_measurements=groups or [_group(sources, "study", _uid("study", *seed))],
    )
    root.ContentSequence.append(_text(prediction, synthetic))
    report = sr.ComprehensiveSR(
        evidence=sources,
        content=root,
        series_instance_uid=_uid("series", *seed),
        series_number=SERIES_NUMBER,
        sop_instance_uid=_uid("report", *seed),
        instance_number=1,
        manufacturer=MAKER,
        is_complete=True,
        series_description="AI report, research only",
        specific_character_set="ISO_IR 192",
        contributing_equipment=[
            ContributingEquipment(
                manufacturer=MAKER,
                purpose_of_reference=codes.DCM.ProcessingEquipment,
                manufacturer_model_name=model,
                software_versions=version,
            )
        ],
    )
    report.ContributingEquipmentSequence[-1].DeviceUID = device
    return report


def finding_code(finding: str) -> Code:
    if finding in SNOMED:
        return Code(SNOMED[finding], "SCT", noun(finding))
    if finding in DICOM_CODES:
        return Code(DICOM_CODES[finding], "DCM", noun(finding))
    return Code(finding if len(finding) <= 16 else digest(finding), OWN_SCHEME, noun(finding))


def _finding_group(
    prediction: Prediction, finding: str, sources: Sequence[Dataset], uid: str, model: str
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Only a present finding is the group's Finding, so that no parser takes a denial for a diagnosis."""
    code, state = finding_code(finding), prediction.states[finding]
    probability = sr.Measurement(PROBABILITY, prediction.assessment[finding]["probability"] or 0.0, codes.UCUM.NoUnits)
    return _group(
        sources,
        noun(finding),
        uid,
        finding_type=code if state == PRESENT else None,
        algorithm_id=sr.AlgorithmIdentification(MAKER, model),
        measurements=[probability],
        qualitative_evaluations=[sr.QualitativeEvaluation(code, STATES[state])],
    )


def _group(sources: Sequence[Dataset], name: str, uid: str, **content: Any) -> sr.MeasurementsAndQualitativeEvaluations:
    images = [sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID) for source in sources]
    return sr.MeasurementsAndQualitativeEvaluations(sr.TrackingIdentifier(uid, name), source_images=images, **content)


def _text(prediction: Prediction, synthetic: bool) -> sr.ContainerContentItem:
    contains = sr.RelationshipTypeValues.CONTAINS
    notice = f"{RESEARCH} {SYNTHETIC}" if synthetic else RESEARCH
    sections = [(codes.DCM.Comment, text) for text in (notice, *(f"Warning: {said}" for said in prediction.warnings))]
    sections += [(TEXTS[name], str(text)) for name, text in prediction.sections.items()]
    if prediction.unverified:
        named = listed(map(noun, by_urgency(prediction.unverified)))
        sections.append((codes.DCM.Comment, f"The thresholds for these were not verified at this site: {named}."))
    container = sr.ContainerContentItem(Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type=contains)
    container.ContentSequence = sr.ContentSequence(
        [sr.TextContentItem(name, text, contains) for name, text in sections if text]
    )
    return container


def _uid(*parts: str) -> str:
    return f"2.25.{uuid.UUID(bytes=hashlib.sha256(repr(parts).encode()).digest()[:16], version=5).int}"

"""A prediction as a DICOM Structured Report (TID 1500) in its source's study: preliminary, unverified, for research.

A rejection note withdraws such a report.
"""

import hashlib
import unicodedata
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import pydicom
from highdicom import ContributingEquipment, ko, sr
from pydicom import DataElement, Dataset, config, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM, validate_value

from glve_cedt.components.data.images.dicom_headers import Header
from glve_cedt.components.data.records import ABSENT, PRESENT
from glve_cedt.components.inference.prediction import GROUNDED, Prediction, as_a_draft
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.wording import listed
from glve_cedt.infra.storage.files import digest

MAKER, OWN_SCHEME = "glve-cedt", "99GLVE"
RESEARCH = "For research only. Written by a model, and verified by nobody. Not for patient care."
SYNTHETIC = "The model was trained on synthetic phantoms."
WITHDRAWAL = "The film that this AI report was written for has been withdrawn or corrected. Disregard the report."
SERIES_NUMBER = 9001
# What a report copies from its film. It must have the first ones, which may be empty.
REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
OPTIONAL = (
    *("SpecificCharacterSet", "IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "OtherPatientIDsSequence"),
    *("PatientAge", "StudyDescription", "IssuerOfAccessionNumberSequence", "ProcedureCodeSequence"),
)
SEXES = ("M", "F", "O")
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


class ReportId(NamedTuple):
    series: str
    instance: str


def patient_and_study(path: str) -> tuple[Dataset, list[str]]:
    """The attributes that a document takes from this file, and the keywords of those that were too faulty to take."""
    source, subject, faulty = pydicom.dcmread(path, stop_before_pixels=True), Dataset(), []
    for keyword in (keyword for keyword in (*REQUIRED, *OPTIONAL) if keyword in source):
        try:
            subject.add(_checked(source[keyword]))
        except Exception:  # pydicom fails in many ways
            faulty.append(keyword)
    for keyword in REQUIRED:
        subject.setdefault(keyword, None)
    return subject, faulty


def _checked(element: DataElement) -> DataElement:
    """Names and numbers identify the study, so they are kept even if they break a rule, as an overlong one does."""
    if element.VR == "SQ":
        for item in element.value:
            list(item.iterall())  # parses each value
    elif element.VR in ("DA", "TM", "AS") and element.value:
        validate_value(element.VR, element.value, config.RAISE)
        if parse := {"DA": DA, "TM": TM}.get(element.VR):
            parse(element.value)  # which also refuses a well-formed date that doesn't exist
    elif element.keyword == "PatientSex" and element.value and element.value not in SEXES:
        raise ValueError
    return element


def rejection_note(subject: Dataset, reports: Sequence[ReportId]) -> Dataset:
    """It asks the PACS to withdraw reports of ours."""
    evidence = [_reference(subject, uid.ComprehensiveSRStorage, *report) for report in reports]
    title, seed = codes.DCM.RejectedForPatientSafetyReasons, [report.instance for report in reports]
    note = ko.KeyObjectSelectionDocument(
        evidence=evidence,
        content=ko.KeyObjectSelection(title, evidence, description=WITHDRAWAL),
        series_instance_uid=_uid("withdrawal series", *seed),
        series_number=SERIES_NUMBER + 1,
        sop_instance_uid=_uid("withdrawal", *seed),
        instance_number=1,
        manufacturer=MAKER,
        series_description="AI report withdrawn",
    )
    note.update(subject)
    return note


def structured_report(
    prediction: Prediction,
    subject: Dataset,
    films: Sequence[Header],
    version: str,
    synthetic: bool,
    earlier_readings: int,
    predecessors: Sequence[ReportId],
) -> Dataset:
    """Its UIDs come from the study, the `version` and the reading, so a PACS takes a second copy for the first.

    It has the film's character set, so that names keep their bytes. Our own text is ASCII, which every such set has.
    """
    study, device = str(subject.StudyInstanceUID), _uid("device", version)
    seed = study, version, str(earlier_readings)
    # highdicom knows no private class of image, so each is named only once it has built the report.
    sources = [_reference(subject, uid.ComputedRadiographyImageStorage, film.series, film.instance) for film in films]
    model = _ascii(prediction.model.partition(" in ")[0])[-64:]  # an export's name ends in its path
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
    equipment = ContributingEquipment(
        manufacturer=MAKER,
        purpose_of_reference=codes.DCM.ProcessingEquipment,
        manufacturer_model_name=model,
        software_versions=version,
    )
    equipment.DeviceUID = device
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
        previous_versions=[_reference(subject, uid.ComprehensiveSRStorage, *report) for report in predecessors] or None,
        contributing_equipment=[equipment],
    )
    classes = {film.instance: film.sop_class for film in films}

    def name_class(item: Dataset, element: DataElement) -> None:
        if element.keyword == "ReferencedSOPClassUID":
            element.value = classes.get(item.ReferencedSOPInstanceUID) or element.value

    report.walk(name_class)
    report.update(subject)
    return report


def _reference(subject: Dataset, sop_class: str, series: str, instance: str) -> Dataset:
    """An object of the study as highdicom takes it, with none of the attributes that it would copy or refuse."""
    reference = Dataset()
    for keyword in REQUIRED:
        reference.setdefault(keyword, None)
    reference.StudyInstanceUID, reference.SOPClassUID = subject.StudyInstanceUID, sop_class
    reference.SeriesInstanceUID, reference.SOPInstanceUID = series or _uid("no series", instance), instance
    return reference


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def finding_code(finding: str) -> Code:
    if finding in SNOMED:
        return Code(SNOMED[finding], "SCT", noun(finding))
    if finding in DICOM_CODES:
        return Code(DICOM_CODES[finding], "DCM", noun(finding))
    return Code(finding if len(finding) <= 16 else digest(finding), OWN_SCHEME, noun(finding))


def _finding_group(
    prediction: Prediction, finding: str, sources: Sequence[Dataset], tracking_uid: str, model: str
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Only a present finding is the group's Finding, so that no parser takes a denial for a diagnosis."""
    code, state = finding_code(finding), prediction.states[finding]
    probability = sr.Measurement(PROBABILITY, prediction.assessment[finding]["probability"] or 0.0, codes.UCUM.NoUnits)
    return _group(
        sources,
        noun(finding),
        tracking_uid,
        finding_type=code if state == PRESENT else None,
        algorithm_id=sr.AlgorithmIdentification(MAKER, model),
        measurements=None if finding in prediction.withheld else [probability],
        qualitative_evaluations=[sr.QualitativeEvaluation(code, STATES[state])],
    )


def _group(
    sources: Sequence[Dataset], name: str, tracking_uid: str, **content: Any
) -> sr.MeasurementsAndQualitativeEvaluations:
    images = [sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID) for source in sources]
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(tracking_uid, name), source_images=images, **content
    )


def _text(prediction: Prediction, synthetic: bool) -> sr.ContainerContentItem:
    contains = sr.RelationshipTypeValues.CONTAINS
    notice = f"{RESEARCH} {SYNTHETIC}" if synthetic else RESEARCH
    sections = [(codes.DCM.Comment, text) for text in (notice, *(f"Warning: {said}" for said in prediction.warnings))]
    written = (
        as_a_draft(prediction.sections, prediction.states)
        if prediction.style == GROUNDED and not prediction.unread
        else prediction.sections
    )
    sections += [(TEXTS[name], str(text).replace("\n", "\r\n")) for name, text in written.items()]
    if prediction.unverified:
        named = listed(map(noun, by_urgency(prediction.unverified)))
        sections.append((codes.DCM.Comment, f"The thresholds for these were not verified at this site: {named}."))
    container = sr.ContainerContentItem(Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type=contains)
    container.ContentSequence = sr.ContentSequence(
        [sr.TextContentItem(name, _ascii(text), contains) for name, text in sections if text]
    )
    return container


def _uid(*parts: str) -> str:
    return f"2.25.{uuid.UUID(bytes=hashlib.sha256(repr(parts).encode()).digest()[:16], version=5).int}"

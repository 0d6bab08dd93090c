"""The finding classifier's labels: the labeller's reading of the training reports, and ChestX-ray14's own."""

from collections import Counter
from collections.abc import Sequence

from glve_cedt.components.data.records import NIH_LABELS, LabelledImage
from glve_cedt.components.text.labeller.labels import asserted

MIN_SHARE = 0.01  # of the training reports, for a finding to be learned

FROM_NIH = {
    "atelectasis": {"Atelectasis"},
    "cardiomegaly": {"Cardiomegaly"},
    "consolidation": {"Consolidation"},
    "edema": {"Edema"},
    "emphysema": {"Emphysema"},
    "hernia": {"Hernia"},
    "lung_lesion": {"Mass", "Nodule"},
    "lung_opacity": {"Atelectasis", "Consolidation", "Edema", "Infiltration", "Mass", "Pneumonia"},
    "pleural_effusion": {"Effusion"},
    "pleural_other": {"Pleural_Thickening"},
    "pneumonia": {"Pneumonia"},
    "pneumothorax": {"Pneumothorax"},
    "scarring": {"Fibrosis"},
}


def prevalences(reports: Sequence[str]) -> dict[str, float]:
    """The findings that are common enough to learn, with the share of the reports that assert each."""
    counts = Counter(finding for report in reports for finding in asserted(report))
    return {name: count / len(reports) for name, count in sorted(counts.items()) if count >= MIN_SHARE * len(reports)}


def of_report(report: str, findings: Sequence[str]) -> list[float]:
    found = asserted(report)
    return [float(finding in found) for finding in findings]


def of_nih_image(image: LabelledImage, findings: Sequence[str]) -> list[float]:
    """NaN for a finding that ChestX-ray14 doesn't label."""
    given = {label for label, value in zip(NIH_LABELS, image.labels, strict=True) if value}
    return [float(bool(given & FROM_NIH[name])) if name in FROM_NIH else float("nan") for name in findings]

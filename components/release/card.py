"""A version's model card, in Markdown. It is the version's description in MLflow, and part of each export."""

import re
from collections.abc import Mapping

from glve_cedt.components.release.lineage import Lineage, decisions, scores
from glve_cedt.components.reporting.terminal import LABELS, number
from glve_cedt.infra.mlflow.registry import Registry, Version

USE = (
    "Writes the {} of a chest X-ray report from a frontal image, a lateral one or both. "
    "**For research only. It is not a medical device, and its reports must not guide the care of a patient.**"
)
SECTION_NAMES = {"findings": "findings section", "impression": "impression", "both": "findings and the impression"}
LIMITS = (
    "It knows only the patients, machines and wording of its training data. It misses findings and invents others, "
    "and it sees no earlier study, whatever its reports say of change. A normal sentence is its default, and rules "
    "nothing out. Clinical scores come from this project's rule-based labeller, not from radiologists. Validation "
    "scores are optimistic: that split chose the epoch and any thresholds."
)


def annotate(registry: Registry, version: Version, tags: Mapping[str, object]) -> Version:
    """Add tags, and keep the card in step with them."""
    version = registry.tag(version, tags)
    registry.describe(version, model_card(version))
    return version


def model_card(version: Version) -> str:
    lineage = Lineage.of(version)
    origin = {
        "Architecture": f"{lineage.variant} at {lineage.preset} size, seed {lineage.seed}",
        "Data": f"{lineage.dataset} ({lineage.data}), fingerprint {lineage.fingerprint}: {lineage.studies}",
        "All data sets": ", ".join(source.kind for source in lineage.data_sources()),
        "Pretrained extractor": lineage.extractor or "none",
        "Code": lineage.code,
        "MLflow run": version.run_id,
        "Registered": f"{version.created:%Y-%m-%d %H:%M} UTC",
    }
    test = scores(version, "test")
    # A list, since MLflow draws a table with no space between its cells.
    rows = [
        f"- {LABELS[name]}: {number(name, score)} on validation, {number(name, test.get(name)) or 'not scored'} on test"
        for name, score in scores(version, "val").items()
    ]
    history = [
        f"- {decision['at'][:16].replace('T', ' ')} UTC: {as_plain_text(decision['summary'])}"
        for decision in decisions(version)[-3:]
    ]
    sections = [
        f"# {version.name}, version {version.number}",
        USE.format(SECTION_NAMES[lineage.section or "findings"])
        + (" It was trained on **synthetic** phantoms." if lineage.data == "synthetic" else ""),
        "\n".join(f"- {name}: {value}" for name, value in origin.items()),
        "## Scores",
        "\n".join(rows),
        version.tags.get("verdict", ""),
        "## Release",
        "\n".join(history) or "It has not been through the promotion gate.",
        "## Limits",
        LIMITS,
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def as_plain_text(text: str) -> str:
    """Escape Markdown, for a text that may quote a user's."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split())[:700])

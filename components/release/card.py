"""A version's model card, in Markdown. It is the version's description in MLflow, and part of each export."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import replace

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.metrics.titles import TITLES, with_interval
from glve_cedt.components.release.lineage import (
    ACCOUNT_TAG,
    ADAPTED,
    BACKBONE_TAG,
    FINDINGS_TAG,
    GROUNDED_PREFIX,
    IMPORTED_CARD_TAG,
    PAPER_TAG,
    SCORES_PREFIX,
    SUCCESSOR_TAG,
    Lineage,
    audits,
    decisions,
    intervals,
    scores,
    studies_scored,
)
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.decision import checks_list
from glve_cedt.components.reporting.markdown import as_plain_text, blocks_markdown, markdown_table, opening_markdown
from glve_cedt.components.reporting.published import BesideThePaper
from glve_cedt.infra.mlflow.names import READER, is_kind
from glve_cedt.infra.mlflow.registry import Registry, Version

USE = "Writes the {} of a chest X-ray report from a frontal image, a lateral one or both."
READER_USE = "Gives each finding's probability and state in a chest X-ray, and a grounded report of them."
RESEARCH = "**For research only. It is not a medical device, and its reports must not guide the care of a patient.**"
SPLITS = {"val": "Validation", "test": "Test"}
SECTION_NAMES = {"findings": "findings section", "impression": "impression", "both": "findings and the impression"}
LIMITS = (
    "It knows only the patients, machines and wording of its training data. It misses findings and invents others, "
    "and it sees no earlier study, whatever its reports say of change. In the conventional style a normal sentence is "
    "the default, and rules nothing out. Clinical scores come from this project's rule-based labeller, not from "
    "radiologists. Validation scores are optimistic, since choices were made on that split."
)


def annotate(registry: Registry, version: Version, tags: Mapping[str, object]) -> Version:
    """Add tags, and keep the card in step with them."""
    version = registry.tag(version, tags)
    registry.describe(version, model_card(version))
    return version


def account_tag(account: Account) -> dict[str, str]:
    """MLflow keeps only a description's start, so a card quotes an opening only as far as its first block."""
    return {ACCOUNT_TAG: opening_markdown(replace(account, blocks=account.blocks[:1]))}


def model_card(version: Version) -> str:
    lineage = Lineage.of(version)
    is_reader = lineage.variant == "reader"
    data = f"{lineage.dataset} ({lineage.data}), fingerprint {lineage.fingerprint}: {lineage.studies}"
    origin = {
        "Architecture": f"{lineage.variant} at {lineage.preset} size, seed {lineage.seed}"
        if lineage.preset
        else lineage.variant,
        "Parent": as_plain_text(lineage.parent),
        "Reader": lineage.reader,
        "The reader's backbone": as_plain_text(version.tags.get(BACKBONE_TAG, "")),
        "Data": data if lineage.dataset else "",
        "All data sets": ", ".join(source.kind for source in lineage.data_sources()),
        "Pretrained extractor": lineage.extractor or ("" if lineage.origin else "none"),
        "Code": lineage.code,
        "MLflow run": version.run_id,
        "Registered": f"{version.created:%Y-%m-%d %H:%M} UTC",
    }
    decided = decisions(version)
    events = [*decided[-3:], *([json.loads(version.tags[SUCCESSOR_TAG])] if SUCCESSOR_TAG in version.tags else [])]
    history = [
        f"- {event['at'][:16].replace('T', ' ')} UTC: {as_plain_text(in_the_past(event['summary']))}"
        for event in sorted(events, key=lambda event: event["at"])
    ]
    audited = [
        f"- {audit['at'][:10]}, {as_plain_text(audit['data'], 300)}, run {audit['run_id']}: "
        + as_plain_text(audit["summary"])
        for audit in reversed(audits(version))
    ]
    areas = {name: version.tags.get(SCORES_PREFIX + split) for split, name in SPLITS.items()}
    use = f"{READER_USE if is_reader else USE.format(SECTION_NAMES[lineage.section or 'findings'])} {RESEARCH}"
    if lineage.data == "synthetic":
        use += " It was trained on **synthetic** phantoms."
    if lineage.origin:
        use += f" It was adapted from {lineage.parent}." if lineage.origin == ADAPTED else " It was imported."
    if not history and not is_kind(version.name, READER):
        history = ["It has not been through the promotion gate."]
    judged = next((decision for decision in reversed(decided) if decision.get("checks")), None)
    # MLflow keeps only a description's start, so what matters most comes first.
    sections = [
        f"# {version.name}, version {version.number}",
        use,
        "## Limits",
        LIMITS,
        *_titled("## The newest audit", "\n".join(audited[:1])),
        *_titled("## Release", "\n".join(history)),
        *_titled("## What it finds", version.tags.get(ACCOUNT_TAG) or version.tags.get("verdict", "")),
        *_titled("## The gate's checks", blocks_markdown([checks_list(judged)]) if judged else ""),
        "## Scores" if scores(version, "val") or scores(version, f"{GROUNDED_PREFIX}val") else "",
        _beside_the_paper(version),
        *_titled("The grounded style, which is served, with 95 % intervals:", _scores(version, GROUNDED_PREFIX)),
        *_titled("The reader's mean AUROC:", _bullets(areas)),
        *_titled("The conventional style:", _scores(version, "")),
        "## Origin",
        _bullets(origin),
        *_titled("## Findings, and whose positives set their thresholds", version.tags.get(FINDINGS_TAG, "")),
        *_titled("## Earlier audits", "\n".join(audited[1:])),
        *_titled("## The card that it came with", textwrap.indent(version.tags.get(IMPORTED_CARD_TAG, ""), " " * 4)),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def in_the_past(summary: str) -> str:
    """A decision as a record. A card may be read long after another version has become the champion."""
    return summary.replace("is the champion", "became the champion")


def _beside_the_paper(version: Version) -> str:
    if PAPER_TAG not in version.tags:
        return ""
    paper = BesideThePaper(**json.loads(version.tags[PAPER_TAG]))
    return f"{markdown_table(*paper.table)}\n\n{paper.note}"


def section_on_card(card: str) -> str:
    return next((section for section, name in SECTION_NAMES.items() if USE.format(name) in card), "findings")


def _scores(version: Version, prefix: str) -> str:
    def cell(name: str, split: str) -> str:
        interval = intervals(version, prefix + split).get(name)
        return with_interval(
            name, scores(version, prefix + split).get(name), Interval(**interval) if interval else None
        )

    cells = {TITLES[name]: (cell(name, "val"), cell(name, "test")) for name in scores(version, f"{prefix}val")}
    if studies := studies_scored(version, f"{prefix}val"):
        cells["Studies"] = (str(studies), str(studies_scored(version, f"{prefix}test") or ""))
    return "\n".join(
        f"- {label}: {val} on validation, {test or 'not scored'} on test" for label, (val, test) in cells.items()
    )


def _bullets(values: Mapping[str, str | None]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in values.items() if value)


def _titled(title: str, text: str) -> list[str]:
    return [title, text] if text else []

"""A version's model card, in Markdown. It is the version's description in MLflow, and part of each export.

What it says of a calibrated reader is kept in tags, of the reader and of each model that holds it.
"""

import json
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from glve_cedt.components.evaluation.report_scores import Evaluation
from glve_cedt.components.evaluation.summary import DatasetScores
from glve_cedt.components.evaluation.titles import TITLES, number, with_interval
from glve_cedt.components.reader.assessment import STATED, Calibration, Rule, assessed_names
from glve_cedt.components.reader.description import ReaderDescription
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
    TaggedScores,
    audits,
    decisions,
    score_tags,
)
from glve_cedt.components.reporting.account import (
    Account,
    as_plain_text,
    blocks_markdown,
    markdown_table,
    opening_markdown,
)
from glve_cedt.components.reporting.audit_account import adjustment_blocks
from glve_cedt.components.reporting.grading import checks_list
from glve_cedt.components.reporting.paper import BesideThePaper
from glve_cedt.components.reporting.run_account import reader_score
from glve_cedt.infra.mlflow.registry import READER, Registry, Version, is_kind

if TYPE_CHECKING:
    from glve_cedt.components.adaptation.recalibration import Adapted  # which needs PyTorch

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
BOUND = (
    "Thresholds and probabilities come from training studies, each read by the member that left its patient out. "
    "`absent` misses at most {:.0%} of a finding's positives, on average. **That bound holds only for studies like "
    "those that set it**: not for other hospitals, machines or ages. An uncertain label counts as present."
)
SITE_BOUND = (
    "Where it is verified here, `absent` misses at most {:.0%} of a finding's positives, on average. "
    "**That bound holds only for studies like the site's.**"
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
    use = f"{READER_USE if is_reader else USE.format(SECTION_NAMES[lineage.section])} {RESEARCH}"
    if lineage.data == "synthetic":
        use += " It was trained on **synthetic** phantoms."
    if lineage.origin:
        use += f" It was adapted from {lineage.parent}." if lineage.origin == ADAPTED else " It was imported."
    if not history and not is_kind(version.name, READER):
        history = ["It has not been through the promotion gate."]
    judged = next((decision for decision in reversed(decided) if decision.get("checks")), None)
    has_scores = any(TaggedScores.of(version, f"{prefix}val").metrics for prefix in ("", GROUNDED_PREFIX))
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
        "## Scores" if has_scores else "",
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
    both = [TaggedScores.of(version, prefix + split) for split in SPLITS]
    cells = {TITLES[name]: [with_interval(name, *scores.estimate(name)) for scores in both] for name in both[0].metrics}
    if both[0].studies:
        cells["Studies"] = [str(scores.studies or "") for scores in both]
    return "\n".join(
        f"- {label}: {val} on validation, {test or 'not scored'} on test" for label, (val, test) in cells.items()
    )


def _bullets(values: Mapping[str, str | None]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in values.items() if value)


def _titled(title: str, text: str) -> list[str]:
    return [title, text] if text else []


def reader_tags(
    backbone: str,
    reader: ReaderDescription,
    scores: Mapping[str, Mapping[str, DatasetScores]],
    grounded: Mapping[str, Evaluation],
) -> dict[str, object]:
    tags: dict[str, object] = {BACKBONE_TAG: backbone, FINDINGS_TAG: findings_text(reader)}
    for split, by_dataset in scores.items():
        tags[SCORES_PREFIX + split] = "; ".join(_summary(name, by_dataset[name]) for name in by_dataset)
        first = next(iter(by_dataset.values()))
        metrics, intervals = first.metrics(), first.intervals
        if split in grounded:
            metrics, intervals = metrics | grounded[split].metrics, intervals | grounded[split].intervals
        tags |= score_tags(GROUNDED_PREFIX + split, metrics, intervals, first.n)
    return tags


def of_the_reader(version: Version) -> dict[str, str]:
    return {
        key: value
        for key, value in version.tags.items()
        if key.startswith((BACKBONE_TAG, FINDINGS_TAG, SCORES_PREFIX, GROUNDED_PREFIX))
    }


def _summary(dataset: str, scores: DatasetScores) -> str:
    sentence = f"{reader_score(scores, 'mean_auroc') or 'none'} on {scores.n} studies of {dataset}"
    if scores.mean_auroc and scores.mean_auroc.std is not None:
        mean, deviation = (number("auroc", value) for value in (scores.mean_auroc.mean, scores.mean_auroc.std))
        sentence += f", where its members alone have {mean} ± {deviation}"
    if scores.miss_rate is not None:
        sentence += f", with {reader_score(scores, 'miss_rate')} of positives denied"
    return sentence


def findings_text(reader: ReaderDescription) -> str:
    calibration, lines = reader.calibration, []
    unassessed = defaultdict(list)
    for finding in assessed_names(reader.findings):
        if reason := _why_not_assessed(finding, calibration):
            unassessed[reason].append(finding)
        else:
            lines.append(_assessed(finding, calibration))
    lines += [f"- Not assessed, {reason}: {', '.join(names)}" for reason, names in unassessed.items()]
    maps = f"Heat maps are shown for: {', '.join(reader.shown_maps) or 'no finding'}."
    for place, scores in (("side", reader.sides), ("zone", reader.zones)):
        reliable = [finding for finding, score in scores.items() if score.is_reliable]
        maps += f" A {place} is given for: {', '.join(reliable) or 'no finding'}."
    if reader.ages:
        maps += f" It reads patients aged {reader.ages[0]:g} to {reader.ages[1]:g}."
    return "\n\n".join([BOUND.format(calibration.max_miss), "\n".join(lines).replace("_", " "), maps.replace("_", " ")])


def adapted_findings_text(adapted: "Adapted") -> str:
    reader = adapted.description
    ages = f"It reads patients aged {reader.ages[0]:g} to {reader.ages[1]:g}." if reader.ages else ""
    done = blocks_markdown([*adjustment_blocks(adapted.adjustments, adapted.unlike), ages])
    return f"{SITE_BOUND.format(reader.calibration.max_miss)} {done}"


def _why_not_assessed(finding: str, calibration: Calibration) -> str:
    if finding not in calibration.rules:
        return "too few labels to learn from"
    rules = [rule for _, rule in calibration.preferred(finding)]
    return rules[0].not_assessed if rules else "too few positives"


def _assessed(finding: str, calibration: Calibration) -> str:
    rules: dict[str, Rule] = {views: rule for views, rule in calibration.preferred(finding) if not rule.not_assessed}
    best = next(iter(rules.values()))
    denying = [rule for rule in rules.values() if calibration.can_deny(finding, rule)]
    others = {name for rule in denying for name in rule.bound_holds_on} - {best.dataset}
    notes = [f"`absent` also by {name}" for name in sorted(others)]
    notes += [f"never `{state}`" for state in STATED if all(state in rule.withheld for rule in rules.values())]
    if not denying:
        notes.append("never `absent`")
    notes += [f"needs the {view}" for view in ("frontal", "lateral") if all(view in views for views in rules)]
    return "; ".join([f"- {finding}: {best.positives} of {best.dataset}, AUROC {number('auroc', best.auroc)}", *notes])

"""What a card says of a calibrated reader. It is kept in tags, of the reader and of each model that holds it."""

from collections import defaultdict
from collections.abc import Mapping

from glve_cedt.components.adaptation.recalibration import Adapted
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores
from glve_cedt.components.evaluation.metrics.titles import number
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.reader.assessment import Calibration, Rule, assessed_names
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.release.lineage import BACKBONE_TAG, FINDINGS_TAG, GROUNDED_PREFIX, SCORES_PREFIX, score_tags
from glve_cedt.components.reporting.adaptation import adjustment_blocks
from glve_cedt.components.reporting.markdown import blocks_markdown
from glve_cedt.components.reporting.run import reader_score
from glve_cedt.infra.mlflow.registry import Version

BOUND = (
    "Thresholds and probabilities come from training studies, each read by the member that left its patient out. "
    "`absent` misses at most {:.0%} of a finding's positives, on average. **That bound holds only for studies like "
    "those that set it**: not for other hospitals, machines or ages. An uncertain label counts as present."
)
SITE_BOUND = (
    "Where it is verified here, `absent` misses at most {:.0%} of a finding's positives, on average. "
    "**That bound holds only for studies like the site's.**"
)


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
    return (
        sentence
        if scores.miss_rate is None
        else f"{sentence}, with {reader_score(scores, 'miss_rate')} of positives denied"
    )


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


def adapted_findings_text(adapted: Adapted) -> str:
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

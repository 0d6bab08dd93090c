"""What a card says of a calibrated reader. It is kept in tags, of the reader and of each model that holds it."""

from collections import defaultdict
from collections.abc import Mapping

from glve_cedt.components.adaptation.recalibration import Adapted
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.reader.assessment import Calibration, Rule, assessed_names
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.release.card import markdown_table
from glve_cedt.components.release.lineage import BACKBONE_TAG, FINDINGS_TAG, GROUNDED_PREFIX, SCORES_PREFIX, score_tags
from glve_cedt.components.reporting.adaptation_text import ADJUSTMENTS, adjustment_rows, of_the_parents_rules
from glve_cedt.components.reporting.reader_text import member_spread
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
    missed = "" if scores.miss_rate is None else f", {scores.miss_rate:.1%} of positives denied"
    interval = scores.intervals.get("mean_auroc")
    within = f", interval {interval.low:.3f} to {interval.high:.3f}," if interval else ""
    return f"{member_spread(scores.mean_auroc) or 'none'}{within} on {scores.n} studies of {dataset}{missed}"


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
    reader, rows = adapted.description, adjustment_rows(adapted.adjustments)
    ages = f"It reads patients aged {reader.ages[0]:g} to {reader.ages[1]:g}." if reader.ages else ""
    bound = SITE_BOUND.format(reader.calibration.max_miss)
    kept_rules = of_the_parents_rules(adapted.adjustments, adapted.unlike)
    return "\n\n".join(filter(None, [f"{bound} {kept_rules}", markdown_table(ADJUSTMENTS, rows), ages]))


def _why_not_assessed(finding: str, calibration: Calibration) -> str:
    if finding not in calibration.rules:
        return "too few labels to learn from"
    rules = [rule for _, rule in calibration.preferred(finding)]
    return rules[0].not_assessed if rules else "too few positives"


def _assessed(finding: str, calibration: Calibration) -> str:
    rules: dict[str, Rule] = {views: rule for views, rule in calibration.preferred(finding) if not rule.not_assessed}
    best = next(iter(rules.values()))
    others = {name for rule in rules.values() for name in rule.bound_holds_on} - {best.dataset}
    notes = [f"`absent` also by {name}" for name in sorted(others)]
    notes += [f"never `{state}`" for state in STATED if all(state in rule.withheld for rule in rules.values())]
    if all(rule.absent_below is None for rule in rules.values()):
        notes.append("never `absent`")
    notes += [f"needs the {view}" for view in ("frontal", "lateral") if all(view in views for views in rules)]
    return "; ".join([f"- {finding}: {best.positives} of {best.dataset}, AUROC {best.auroc:.2f}", *notes])

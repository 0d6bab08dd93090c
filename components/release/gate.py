"""The promotion gate's checks, given each model's reports on the same studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.compare import compare
from glve_cedt.components.evaluation.evaluation import evaluate
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.infra.config.settings import EvaluateSettings, GateSettings

SPLIT = "val"
CLINICAL = "clinical_micro_f1"


@dataclass(frozen=True)
class GateCheck:
    name: str
    passed: bool
    figure: float | None  # None where there is nothing to measure, or it couldn't be measured
    threshold: float | None
    text: str


def checks(
    candidate: Mapping[str, str],
    champion: Mapping[str, str] | None,
    studies: Sequence[Study],
    settings: GateSettings,
    scoring: EvaluateSettings,
) -> list[GateCheck]:
    """Judges on the studies of SPLIT. Those of the training split give the protocol its vocabulary."""
    lexicon = load_lexicon(Path(scoring.lexicon) if scoring.lexicon else None)
    shared: dict[str, Any] = {"protocol": scoring.protocol, "lexicon": lexicon, "resamples": scoring.resamples}
    alone = evaluate(candidate, studies, SPLIT, metrics=("clinical", "diversity"), **shared)
    margin = alone.margins.get("shuffled", {}).get(CLINICAL)
    found = [
        _check(
            "varied",
            "the share of the commonest report",
            alone.metrics["commonest_report_share"],
            "at most",
            settings.max_commonest_share,
        ),
        _check(
            "reads_image",
            "the 95 % lower bound of clinical micro F1 minus the shuffled control's",
            margin.lower_bound if margin else None,
            "above",
            settings.min_margin_over_shuffled,
        ),
    ]
    if champion is None:
        return found
    gaps = compare(candidate, champion, studies, SPLIT, metrics=("bleu", "clinical"), **shared).metrics
    clinical = gaps.get(CLINICAL)
    return [
        *found,
        _check(
            "clinical_gain",
            "clinical micro F1 minus the champion's",
            clinical.difference if clinical else None,
            "above",
            settings.min_clinical_gain,
        ),
        _check(
            "bleu_4_loss",
            "the 95 % lower bound of BLEU-4 minus the champion's",
            gaps["bleu_4"].lower_bound,
            "at least",
            -settings.max_bleu_4_loss,
        ),
        _check(
            "clinical_loss",
            "the 95 % lower bound of clinical micro F1 minus the champion's",
            clinical.lower_bound if clinical else None,
            "at least",
            -settings.max_clinical_loss,
        ),
    ]


def _check(name: str, subject: str, figure: float | None, rule: str, threshold: float) -> GateCheck:
    if figure is None:
        return GateCheck(name, False, None, threshold, f"{subject} can't be measured: too few studies, or no findings")
    passed = {"above": figure > threshold, "at least": figure >= threshold, "at most": figure <= threshold}[rule]
    return GateCheck(name, passed, figure, threshold, f"{subject} is {figure:.3f}, and must be {rule} {threshold:g}")

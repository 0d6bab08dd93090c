"""The sections that only a page has: plots, and the details of training and of the data's validation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.evaluation.metrics.titles import number
from glve_cedt.components.monitoring.drift import ALWAYS_PLOTTED, TYPICAL
from glve_cedt.components.monitoring.review import Review
from glve_cedt.components.reporting.account import Bar, Block, Folded, Note, Plots, Section, Table
from glve_cedt.components.reporting.monitor import drifted_windows
from glve_cedt.components.reporting.page.figures import curve_plot, finding_plot, window_plot
from glve_cedt.components.reporting.page.records import Curves, RunPage, Validated
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.wording import capitalised, percentage

if TYPE_CHECKING:
    from glve_cedt.components.writer.pretraining_scores import ExtractorScores

CURVE_TITLES = {
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "val_bleu_4": "BLEU-4 of the drafts, on validation",
    "val_auroc": "validation AUROC",
}
MOST_DRIFT_PLOTS = 12
OF_THE_DRAFTS = Note(
    "The curves follow the decoder's drafts for the validation studies. The table below and the model card score the "
    "finished reports, so their BLEU-4 differs from the curve's. A model that uses the image has a higher validation "
    "loss when the images are shuffled."
)
OF_THE_CURVES = Note(
    "A dashed ROC curve is the blind baseline's, and the dot marks where the model states the finding. Reliable "
    "probabilities lie on the diagonal; a larger dot holds more studies."
)
OF_THE_BANDS = Note(
    "Each point is a window that was tested. The grey band is what the test allows, given the baseline. A point "
    "outside it is red, and is drift."
)


def training_section(page: RunPage) -> Section:
    seeds = dict(sorted(page.seeds.items()))
    losses = [
        [
            f"Seed {seed}{' (best)' if len(seeds) > 1 and seed == page.best_seed else ''}",
            *(number("loss", loss) or "n/a" for loss in (result.val_loss, result.val_loss_shuffled)),
            number("bleu_4", result.validation.get("bleu_4")) or "n/a",
        ]
        for seed, result in seeds.items()
    ]
    weights = [
        [f"Seed {seed}, decoder layer {layer}", *(f"{weight:.3f}" for weight in row)]
        for seed, result in seeds.items()
        for layer, row in enumerate(result.level_weights or (), start=1)
    ]
    blocks: list[Block] = [
        _curve_plots("The writer's", {f"seed {seed}": result.curves for seed, result in seeds.items()}),
        OF_THE_DRAFTS,
        Table(["", "Loss, right images", "Loss, shuffled", "BLEU-4, validation"], losses),
    ]
    if weights:
        count = len(weights[0]) - 1
        levels = list("αβγ"[:count]) if count <= 3 else [f"level {level + 1}" for level in range(count)]
        blocks.append(Table(["Weights of the encoder levels, from the first", *levels], weights))
    else:
        blocks.append(Note("This variant's decoder attends to the last encoder level only, so it learns no α, β or γ."))
    return Section("training", "Training", blocks)


def pretraining_section(scores: "ExtractorScores", curves: Curves) -> Section:
    areas = [
        [name.replace("_", " "), str(scores.positives[name]), number("auroc", area) or "n/a", _bar(area, chance=0.5)]
        for name, area in scores.auroc.items()
    ]
    mean = number("auroc", scores.metrics().get("auroc_mean")) or "n/a"
    blocks: list[Block] = [
        f"On held-out images, the pretrained GLVE's mean AUROC is {mean}.",
        Folded("Each label, with chance marked", [Table(["Label", "Positives", "AUROC", ""], areas)]),
    ]
    if scores.boxes:
        crops = {"GLVE's crop": scores.crop_coverage, "Centre crop, same size": scores.centre_coverage}
        rows = [[name, percentage(share or 0), _bar(share)] for name, share in crops.items()]
        covered = "A box counts as covered when at least half of its area is inside the crop."
        blocks.append(Table(["Does the crop cover the disease?", "Boxes covered", ""], rows))
        blocks.append(Note(f"Of {scores.boxes} boxes on images that GLVE was not trained on. {covered}"))
    else:
        blocks.append(Note("Whether the crop covers the disease is unknown: that takes a crop, and images with boxes."))
    return Section("pretraining", "Pretraining", [*blocks, _curve_plots("GLVE's", {"": curves})])


def validation_sections(validated: Validated) -> list[Section]:
    blocks: list[Block] = [Note("Great Expectations checked each data set's manifest before it was used.")]
    for dataset, rows in validated.items():
        passed = sum(outcome == "passed" for *_, outcome in rows)
        table = Table(["Expectation", "Bound", "Observed", "Outcome"], rows)
        blocks.append(Folded(f"{dataset}: {passed} of {len(rows)} expectations are met", [table], passed < len(rows)))
    return [Section("validation", "The data's validation", blocks)] if validated else []


def curves_sections(audits: Mapping[str, Audit]) -> list[Section]:
    """`audits` are by whose they are, such as "the model's"."""
    assessed = {name for audit in audits.values() for name in audit.curves if audit.findings[name]["assessed"]}
    plots = {
        f"{capitalised(noun(finding))}: {whose} ROC curve and reliability": finding_plot(
            audit.curves[finding], audit.findings[finding]
        )
        for finding in by_urgency(assessed)
        for whose, audit in audits.items()
        if finding in audit.curves
    }
    return [Section("curves", "ROC and reliability", [OF_THE_CURVES, Plots(plots)])] if plots else []


def windows_sections(review: Review) -> list[Section]:
    """What has left its band comes first. A single finding or scanner is plotted only then."""
    windows = [window for window in review.windows if window.tested]
    days = [window.end for window in windows]

    def plots(titles: list[str]) -> Plots:
        return Plots({title: window_plot(days, [window.tested.get(title) for window in windows]) for title in titles})

    outside = (title for window in reversed(windows) for title, test in window.tested.items() if test.is_outside)
    moved = list(dict.fromkeys(outside))
    steady = [title for title in ALWAYS_PLOTTED if title not in moved and any(title in one.tested for one in windows)]
    moved.sort(key=lambda title: title.startswith(TYPICAL.format("")))
    blocks: list[Block] = [OF_THE_BANDS, plots(moved[:MOST_DRIFT_PLOTS])]
    blocks.append(Folded("What has stayed in its band", [plots(steady)], is_open=not moved))
    return [Section("windows", "What moved", [*blocks, *drifted_windows(review)])] if windows else []


def _bar(share: float | None, **ticks: float) -> Bar | str:
    return "" if share is None else Bar(0, share, ticks)


def _curve_plots(whose: str, runs: Mapping[str, Curves]) -> Plots:
    """A plot for each kind of curve, with a line for each run."""
    plots = {}
    for name in dict.fromkeys(name for curves in runs.values() for name, values in curves.items() if len(values)):
        lines = {run: curves[name] for run, curves in runs.items() if name in curves}
        plots[f"{whose} {CURVE_TITLES.get(name, name.replace('_', ' '))}"] = curve_plot(lines)
    return Plots(plots)

"""A run's report: one HTML file that needs no script, server or network."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

import jinja2

from glve_cedt.components.evaluation.metrics.clinical import MACRO_MIN_SUPPORT
from glve_cedt.components.evaluation.verdict import headline
from glve_cedt.components.reporting import reader_text, terminal
from glve_cedt.components.reporting.page.figures import curve_plot, pictures
from glve_cedt.components.reporting.page.gallery import GROUPS, Agreement
from glve_cedt.components.reporting.page.records import Curves, Pretraining, RunPage
from glve_cedt.components.text.labeller.lexicon import Lexicon

CURVE_TITLES = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_bleu_4": "BLEU-4 of the drafts, on validation",
}
SPLIT_NAMES = {"val": "validation"}


def render_page(page: RunPage, lexicon: Lexicon | None = None) -> str:
    """`lexicon` is the one that the run was scored with: it decides what the gallery highlights."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: f"{100 * min(max(share, 0), 1):.2f}%"
    seeds = dict(sorted(page.seeds.items()))
    best = seeds[page.best_seed].evaluation
    return environment.get_template("page.html").render(
        page=page,
        seeds=seeds,
        best=best,
        headline=headline(best.margins),
        summary=page.summary,
        plots=_plots({f"seed {seed}": result.curves for seed, result in seeds.items()}),
        pretraining_plots=_plots({"": page.pretraining.curves}) if page.pretraining else {},
        mean_auroc=_mean_auroc(page.pretraining),
        gallery=[(item, Agreement.of(item.generated, item.reference, lexicon)) for item in page.gallery],
        groups=GROUPS,
        split=SPLIT_NAMES.get(page.split, page.split),
        pictures=pictures,
        labels=terminal.LABELS,
        number=terminal.number,
        mean_and_deviation=terminal.mean_and_deviation,
        bounds=terminal.bounds,
        member_spread=reader_text.member_spread,
        grounded_scores=reader_text.GROUNDED_SCORES,
        unavailable=terminal.unavailable_lines(best.unavailable),
        labeller_note=terminal.LABELLER_NOTE,
        one_seed=terminal.ONE_SEED,
        macro_min_support=MACRO_MIN_SUPPORT,
    )


def _plots(runs: Mapping[str, Curves]) -> dict[str, str]:
    """A plot for each kind of curve, with a line for each run."""
    names = dict.fromkeys(name for curves in runs.values() for name, values in curves.items() if len(values))
    return {
        CURVE_TITLES.get(name, name.replace("_", " ")): curve_plot(
            {run: curves[name] for run, curves in runs.items() if name in curves}
        )
        for name in names
    }


def _mean_auroc(pretraining: Pretraining | None) -> float | None:
    defined = [label.auroc for label in pretraining.auroc.values() if label.auroc is not None] if pretraining else []
    return fmean(defined) if defined else None

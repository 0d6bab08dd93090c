"""The report of a run or of an audit: one HTML file that needs no script, server or network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from glve_cedt.components.evaluation.metrics.clinical import MACRO_MIN_SUPPORT
from glve_cedt.components.evaluation.reports.verdict import headline
from glve_cedt.components.reporting import audit_text, reader_text, terminal
from glve_cedt.components.reporting.page.figures import curve_plot, finding_plot, pictures
from glve_cedt.components.reporting.page.gallery import GROUPS, Agreement
from glve_cedt.components.reporting.page.records import AuditPage, Curves, RunPage
from glve_cedt.components.text.labeller.lexicon import Lexicon

CURVE_TITLES = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_bleu_4": "BLEU-4 of the drafts, on validation",
}
SPLIT_NAMES = {"val": "validation"}


def render_page(page: RunPage | AuditPage, lexicon: Lexicon | None = None) -> str:
    """`lexicon` is the one that the run was scored with: it decides what the gallery highlights."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: f"{100 * min(max(share, 0), 1):.2f}%"
    values = _of_a_run(page) if isinstance(page, RunPage) else _of_an_audit(page)
    best = values["best"]
    return environment.get_template("run.html" if isinstance(page, RunPage) else "audit.html").render(
        **values,
        page=page,
        gallery=[(item, Agreement.of(item.generated, item.truth, lexicon)) for item in page.gallery],
        groups=GROUPS,
        split=SPLIT_NAMES.get(best.split, best.split),
        pictures=pictures,
        labels=terminal.LABELS,
        number=terminal.number,
        bounds=terminal.bounds,
        unavailable=terminal.unavailable_lines(best.unavailable),
        labeller_note=terminal.LABELLER_NOTE,
    )


def _of_a_run(page: RunPage) -> dict[str, Any]:
    seeds = dict(sorted(page.seeds.items()))
    return {
        "best": page.summary.best,
        "headline": headline(page.summary.best.margins),
        "seeds": seeds,
        "several": len(seeds) > 1,
        "summary": page.summary,
        "plots": _plots({f"seed {seed}": result.curves for seed, result in seeds.items()}),
        "pretraining_plots": _plots({"": page.pretraining_curves}),
        "mean_and_deviation": terminal.mean_and_deviation,
        "member_spread": reader_text.member_spread,
        "grounded_scores": reader_text.GROUNDED_SCORES,
        "one_seed": terminal.ONE_SEED,
        "macro_min_support": MACRO_MIN_SUPPORT,
    }


def _of_an_audit(page: AuditPage) -> dict[str, Any]:
    curves = {name: finding_plot(points, page.audit.findings[name]) for name, points in page.audit.curves.items()}
    return {"best": page.audit, "several": False, "curves": curves, "text": audit_text, "words": terminal.words}


def _plots(runs: Mapping[str, Curves]) -> dict[str, str]:
    """A plot for each kind of curve, with a line for each run."""
    names = dict.fromkeys(name for curves in runs.values() for name, values in curves.items() if len(values))
    return {
        CURVE_TITLES.get(name, name.replace("_", " ")): curve_plot(
            {run: curves[name] for run, curves in runs.items() if name in curves}
        )
        for name in names
    }

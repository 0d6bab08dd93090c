"""The pages of runs, audits and the other flows: each one HTML file that needs no script, server or network."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.evaluation.findings.comparison import LOWER_IS_BETTER
from glve_cedt.components.evaluation.metrics.titles import title as title_of
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.monitoring.review import Review
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.reporting import adaptation_text, audit_text, monitor_text, reader_text, served_text, terminal
from glve_cedt.components.reporting.page.figures import curve_plot, finding_plot, pictures, window_plot
from glve_cedt.components.reporting.page.gallery import GROUPS, group_of, passages
from glve_cedt.components.reporting.page.records import AuditPage, Curves, Heading, RunPage
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.wording import capitalised
from glve_cedt.components.writer.editor.finding_names import by_urgency, noun

CURVE_TITLES = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_bleu_4": "BLEU-4 of the drafts, on validation",
}
MOST_PLOTTED, MOST_LISTED = 1000, 50
AUDIT_RULES = (
    "An audit is also amber if the reader doesn't beat age, sex and projection on every finding, if a gap between "
    "groups is flagged, or if one of those three is unknown or was not grouped by."
)


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: f"{100 * min(max(share, 0), 1):.2f}%"
    common = {"served": served_text, "title_of": title_of, "noun": noun, "by_urgency": by_urgency}
    return environment.get_template(template).render(common | values)


def render_page(page: RunPage | AuditPage, lexicon: Lexicon | None = None) -> str:
    """`lexicon` is the one that the run was scored with: it decides what the gallery highlights."""
    template, values = (
        ("run.html", _of_a_run(page)) if isinstance(page, RunPage) else ("audit.html", _of_an_audit(page))
    )
    split = values["best"].split
    return render(
        template,
        **values,
        page=page,
        groups=GROUPS,
        group_of=group_of,
        passages=partial(passages, lexicon=lexicon),
        split=served_text.SPLIT_NAMES.get(split, split),
        pictures=pictures,
        number=terminal.number,
        bounds=terminal.bounds,
        lower_is_better=LOWER_IS_BETTER,
        unavailable_lines=terminal.unavailable_lines,
        labeller_note=terminal.LABELLER_NOTE,
    )


def render_adaptation(page: Heading, before: Audit, after: Audit, **values: Any) -> str:
    plots = {
        f"{capitalised(noun(finding))}, {moment}": finding_plot(audit.curves[finding], audit.findings[finding])
        for finding in by_urgency(name for name in after.curves if after.findings[name]["assessed"])
        for moment, audit in {"before": before, "after": after}.items()
        if finding in audit.curves
    }
    graded = served_text.grade(after, after.tally)
    return render(
        "adaptation.html",
        page=page,
        before=before,
        after=after,
        graded=graded,
        plots=plots,
        text=adaptation_text,
        **values,
    )


def render_review(page: Heading, review: Review, with_ids: bool) -> str:
    windows, plots = review.windows[-MOST_PLOTTED:], {}
    for name, title in monitor_text.PLOTS.items():
        values = [window.means[name] for window in windows]
        if any(value is not None for value in values):
            days, drifted = [window.end for window in windows], [window.drift for window in windows]
            plots[title] = window_plot(days, values, drifted, review.baseline.means[name])
    return render(
        "monitor.html",
        page=page,
        review=review,
        plots=plots,
        text=monitor_text,
        with_ids=with_ids,
        most_shown=MOST_LISTED,
    )


def render_prediction(prediction: Prediction) -> str:
    """Each view with GLVE's heat map and crop, and the map of each stated finding that has one."""
    figures = []
    for view in prediction.views:
        shown, name = pictures(view), view.view.capitalize()
        figures += [(name, shown.image, view.crop), ("Heat map", shown.heat_map, view.crop), ("Crop", shown.crop, None)]
    for finding, grid in prediction.maps.items():
        if prediction.states.get(finding) in STATED:
            shown = pictures(replace(prediction.views[0], heat_map=grid, crop=None))
            figures.append((f"Map of {noun(finding)}", shown.heat_map, None))
    document = {"assessment": prediction.assessment, "findings": prediction.findings, "model": prediction.model}
    assessment = reader_text.prediction_text(document | {"report": ""})
    figures = [figure for figure in figures if figure[1]]
    return render("prediction.html", prediction=prediction, figures=figures, assessment=assessment)


def _of_a_run(page: RunPage) -> dict[str, Any]:
    seeds = dict(sorted(page.seeds.items()))
    return {
        "best": page.summary.best,
        "tally": page.tally,
        "graded": served_text.grade(page.summary.best, page.tally),
        "verdict": page.summary.verdict,
        "further_rules": "",
        "seeds": seeds,
        "several": len(seeds) > 1,
        "summary": page.summary,
        "plots": _plots({f"seed {seed}": result.curves for seed, result in seeds.items()}),
        "pretraining_plots": _plots({"": page.pretraining_curves}),
        "mean_and_deviation": terminal.mean_and_deviation,
        "reader_text": reader_text,
        "one_seed": terminal.ONE_SEED,
    }


def _of_an_audit(page: AuditPage) -> dict[str, Any]:
    audit = page.audit
    return {
        "best": audit,
        "tally": audit.tally,
        "graded": audit_text.audit_grade(audit),
        "verdict": audit.verdict,
        "further_rules": AUDIT_RULES,
        "several": False,
        "curves": {name: finding_plot(points, audit.findings[name]) for name, points in audit.curves.items()},
        "text": audit_text,
    }


def _plots(runs: Mapping[str, Curves]) -> dict[str, str]:
    """A plot for each kind of curve, with a line for each run."""
    names = dict.fromkeys(name for curves in runs.values() for name, values in curves.items() if len(values))
    return {
        CURVE_TITLES.get(name, name.replace("_", " ")): curve_plot(
            {run: curves[name] for run, curves in runs.items() if name in curves}
        )
        for name in names
    }

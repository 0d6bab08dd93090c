"""The paper's scores beside those of ours that compare with them. The terminal, the page and the card all show this."""

from collections.abc import Mapping
from dataclasses import dataclass

from glve_cedt.components.data.records import Manifest
from glve_cedt.components.evaluation.metrics.titles import number, title
from glve_cedt.components.evaluation.reports.claims import published
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.evaluation.reports.summary import Summary
from glve_cedt.infra.config.presets import PAPER_MODEL, PAPER_VARIANTS

PUBLISHED_TEST_STUDIES = 590


@dataclass(frozen=True)
class BesideThePaper:
    variant: str  # the paper's row
    ours: dict[str, dict[str, float]]  # the conventional style's scores, by the column's heading

    @classmethod
    def of(cls, variant: str, section: str, reports: Manifest, evaluation: Evaluation) -> "BesideThePaper | None":
        """None unless the `evaluation` is of the findings of IU X-ray's published test split, by R2Gen's protocol."""
        is_its_data = reports.dataset == "iu-xray" and reports.published_split and not reports.synthetic
        scored = evaluation.split, evaluation.n, evaluation.protocol, section
        if not (is_its_data and scored == ("test", PUBLISHED_TEST_STUDIES, "r2gen", "findings")):
            return None
        row = variant if variant in PAPER_VARIANTS else PAPER_MODEL
        ours = {"this model": evaluation.metrics, "one fixed report": evaluation.baselines.get("constant", {})}
        return cls(row, {heading: _in_the_paper(row, scores) for heading, scores in ours.items()})

    def with_mean(self, summary: Summary) -> "BesideThePaper":
        """For a run, whose model is its best seed."""
        if len(summary.seeds) == 1:
            return self
        (_, best), *others = self.ours.items()
        means = _in_the_paper(self.variant, {name: spread.mean for name, spread in summary.metrics.items()})
        ours = {f"seed {summary.best_seed}": best, f"mean of {len(summary.seeds)}": means}
        return BesideThePaper(self.variant, ours | dict(others))

    @property
    def scores(self) -> dict[str, float]:
        return {name: value for name, value in published(self.variant).items() if value is not None}

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        columns = {"published": self.scores, **self.ours}
        rows = [
            [title(name), *(number(name, column.get(name)) or "n/a" for column in columns.values())]
            for name in self.scores
        ]
        return ["Beside the paper", *columns], rows

    @property
    def note(self) -> str:
        return (
            f"Published are the scores of {self.variant} in Lee et al. (2022), the best of up to five seeds. Ours are "
            "of the conventional style, on the same test studies and by the same protocol. A grounded report says only "
            "what the reader supports, so its scores don't compare with these."
        )


def _in_the_paper(variant: str, scores: Mapping[str, float]) -> dict[str, float]:
    return {name: round(scores[name], 4) for name in published(variant) if name in scores}

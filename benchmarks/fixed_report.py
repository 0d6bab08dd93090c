"""The newest `guided` run against a system with its classifier and no decoder.

That system takes the constant baseline's report, drops what contradicts a predicted finding, and adds a plain sentence
on each. It is scored on the last split that the run scored.
"""

from pathlib import Path

from baseline.guided_runs import guided_runs

from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.tables.report_files import read_reports
from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.reports.baselines import constant_study
from glve_cedt.components.evaluation.reports.scorer import ALL_METRICS, Scorer
from glve_cedt.components.text.labeller.labels import asserted
from glve_cedt.components.text.sentences import sentences
from glve_cedt.components.writer.editor.plain_sentences import PLAIN


def with_findings(fixed: str, findings: frozenset[str]) -> str:
    report = [sentence for sentence in sentences(fixed) if sentence.fits(findings)]
    for finding in sorted(findings):
        if not any(finding in sentence.asserts for sentence in report):
            report += sentences(PLAIN.get(finding, ""))
    return " ".join(sentence.text for sentence in report)


def main() -> None:
    if not (runs := guided_runs()):
        print("The fixed report with findings: skipped, as GLVE_HOME has no finished `guided` run on real data.")
        return
    run, seeds = runs[0]
    split = "test" if "test_reports" in run.data.tags else "val"
    studies = read_studies(read_manifest(Path(run.data.tags["manifest"])))
    scorer = Scorer(studies, split, "r2gen", ALL_METRICS, None)
    ours = [read_reports(seed.data.tags[f"{split}_reports"]) for seed in seeds]
    fixed = constant_study(studies, scorer.protocol).report
    plain = [{id: with_findings(fixed, asserted(text)) for id, text in one.items()} for one in ours]

    first, second = (scorer.draws([*map(scorer.align, system)], 1000) for system in (ours, plain))
    print(f"On the {split} split, over {len(seeds)} seeds: guided, the fixed report with findings, and the difference")
    for name in first:
        gap = Difference.of(first[name], second[name])
        interval = f"{gap.interval.low:+.4f} to {gap.interval.high:+.4f}"
        print(f"{name:<18} {gap.a:.4f}  {gap.b:.4f}  {gap.difference:+.4f} ({interval})")
    print("distinct_reports  ", *(sum(len({*one.values()}) for one in system) / len(seeds) for system in (ours, plain)))


if __name__ == "__main__":
    main()

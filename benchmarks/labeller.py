"""The labeller against the Open-i curators' MeSH codes, and its speed.

Usage: python benchmarks/labeller.py [DATA] [--on train]. DATA holds iu-xray/ (with annotation.json); the default is
../shared/data beside the checkout. Work on the lexicon with `--on train`, so that the other splits stay a fair check.
"""

import argparse
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from baseline import DEFAULT_DATA

from glve_cedt.components.data.datasets.iu_xray import read_xml
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import SPLITS, Study
from glve_cedt.components.evaluation.clinical import MESH_FINDINGS, mesh_findings
from glve_cedt.components.text.labeller.labels import label
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.infra.storage.workspace import Workspace

AVERAGED = (
    "cardiomegaly",
    "pleural_effusion",
    "lung_opacity",
    "lung_lesion",
    "atelectasis",
    "fracture",
    "support_devices",
)


def measure_speed(archive: Path, scratch: Path) -> None:
    """Labels the whole archive, since a manifest has only the split's studies. Call it first, while caches are cold."""
    with tarfile.open(archive) as tar:
        tar.extractall(scratch, filter="data")
    reports = filter(None, map(read_xml, sorted(scratch.rglob("*.xml"))))
    texts = [f"{report.findings}\n\n{report.impression}" for report in reports]
    wall, processor = time.perf_counter(), time.process_time()
    for text in texts:
        label(text)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"Labelled {len(texts):,} reports in {wall:.2f} s ({processor:.2f} s of processor time), loading included.")


def f1(found: set[str], coded: set[str]) -> float:
    return 2 * len(found & coded) / max(len(found) + len(coded), 1)


def measure_agreement(studies: Sequence[Study]) -> None:
    labels = {study.id: label(f"{study.report}\n\n{study.impression}") for study in studies}
    codes = {study.id: mesh_findings(study.mesh) for study in studies}
    print(f"{len(studies):,} reports, lexicon {load_lexicon().fingerprint}\n")
    print("| finding | coded | both | labeller only | of those, uncertain | codes only | F1 |\n" + "|---" * 7 + "|")
    scores = {}
    for finding in MESH_FINDINGS:
        coded = {study for study in codes if finding in codes[study]}
        hedged = {study for study in labels if labels[study].get(finding) == "uncertain"}
        found = hedged | {study for study in labels if labels[study].get(finding) == "present"}
        scores[finding] = f1(found, coded)
        counts = map(len, (coded, found & coded, found - coded, hedged - coded, coded - found))
        print(f"| `{finding}` | {' | '.join(map(str, counts))} | {scores[finding]:.3f} |")
    print(f"\nMacro F1 over {', '.join(AVERAGED)}: {mean(scores[finding] for finding in AVERAGED):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--on", nargs="+", choices=SPLITS, default=["val", "test"])
    arguments = parser.parse_args()
    source = arguments.data / "iu-xray"
    if not (source / "annotation.json").is_file() or not (source / "NLMCXR_reports.tgz").is_file():
        print(f"Skipped: {source} needs annotation.json, NLMCXR_reports.tgz and the images.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as scratch:
        measure_speed(source / "NLMCXR_reports.tgz", Path(scratch) / "reports")
        studies = read_studies(ingest("iu-xray", str(source), Workspace(Path(scratch) / "workspace")))
    measure_agreement([study for study in studies if study.split in arguments.on])


if __name__ == "__main__":
    main()

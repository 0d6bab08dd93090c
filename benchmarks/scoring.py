"""How long `glve score` takes for IU X-ray's 590 test reports, and for ten times as many, start-up included.

python benchmarks/scoring.py [DATA]    DATA holds iu-xray/annotation.json and predictions/
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from baseline import DEFAULT_DATA

from glve_cedt.components.data.report_files import read_references
from glve_cedt.components.data.table_io import write_reports

WITHOUT_METEOR = "bleu,rouge,cider,clinical,diversity"


def seconds(predictions: Path, references: Path, metrics: str) -> tuple[float, float]:
    """Returns the wall time and the CPU time, which is meaningful on a busy machine too."""
    command = [sys.executable, "-m", "glve_cedt", "score", predictions, "--references", references, "--json"]
    before = os.times()
    result = subprocess.run([*command, "--metrics", metrics], capture_output=True, check=True)
    after = os.times()
    if reason := json.loads(result.stdout)["unavailable"].get("meteor"):
        print(reason)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return after.elapsed - before.elapsed, cpu


def growth(references: Path, folder: Path) -> None:
    """Times predictions and references that all differ: each is a few of IU X-ray's sentences, drawn at random."""
    annotation = json.loads(references.read_bytes())
    draw = random.Random(0)
    texts = (study.report for study in read_references(references) if study.split == "train")
    parts = (part for text in texts for part in text.split("."))
    sentences = [f"{part.strip()}." for part in parts if len(part.split()) > 2 and ":" not in part]

    def drawn_reports(count: int) -> dict[str, str]:
        return {f"drawn {number}": " ".join(draw.sample(sentences, draw.randint(4, 7))) for number in range(count)}

    times = []
    for count in (590, 5_900):
        annotation["test"] = [{"id": id, "report": report} for id, report in drawn_reports(count).items()]
        (folder / "references.json").write_text(json.dumps(annotation))
        write_reports(folder / "drawn.csv", drawn_reports(count))
        times.append(seconds(folder / "drawn.csv", folder / "references.json", WITHOUT_METEOR))
        clock, cpu = times[-1]
        print(f"{count:,} drawn reports: {clock:.1f} s, {clock / times[0][0]:.1f} times the first; {cpu:.1f} s of CPU")


def main() -> None:
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_DATA
    references = data / "iu-xray" / "annotation.json"
    released = data / "predictions" / "cvt2distilgpt2-iu-test.csv"
    if not (references.is_file() and released.is_file()):
        print(f"Skipped: needs {references} and {released}.")
        return

    # Equal reports are scored once, so the slowest system is one that never repeats itself.
    studies = read_references(references)
    different = dict.fromkeys(study.report for study in studies if study.split == "train")
    ids = [study.id for study in studies if study.split == "test"]
    with tempfile.TemporaryDirectory() as folder:
        growth(references, Path(folder))
        varied = Path(folder) / "varied.csv"
        write_reports(varied, dict(zip(ids, different, strict=False)))
        for name, predictions in {"CvT2DistilGPT2": released, f"{len(ids)} different reports": varied}.items():
            runs = [seconds(predictions, references, WITHOUT_METEOR) for _ in range(3)]
            clock = statistics.median(clock for clock, _ in runs)
            cpu = statistics.median(cpu for _, cpu in runs)
            print(f"{name}, without METEOR: {clock:.1f} s, {cpu:.1f} s of CPU (medians of 3)")
            clock, cpu = seconds(predictions, references, f"{WITHOUT_METEOR},meteor")
            print(f"{name}, with METEOR: {clock:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()

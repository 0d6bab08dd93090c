"""The verdicts on the paper's claims, as a Markdown table."""

from collections.abc import Sequence

from glve_cedt.components.evaluation.claims import Judgement
from glve_cedt.components.reporting.terminal import LABELS

METHOD = (
    "Each figure is a difference of means over seeds, with its 95 % interval. A claim holds if the interval is above "
    "0, fails if it is below, and is undecided if it includes 0. The paper's own figures support all eight claims on "
    "BLEU-1, and only some on BLEU-4. The variance is that of a paired bootstrap over studies plus that between seeds, "
    "and the interval is Welch's."
)
ONE_SEED = "With one seed, the intervals leave out the luck of training, which is usually the larger part."


def claims_markdown(judgements: Sequence[Judgement], seeds: int, note: str) -> str:
    metrics = list(dict.fromkeys(one.metric for one in judgements))
    rows: dict[str, list[str]] = {}
    for one in judgements:
        paper = "" if one.published is None else f"; paper {one.published:+.3f}"
        cell = f"**{one.verdict}**: {one.difference:+.3f} ({one.low:+.3f} to {one.high:+.3f}){paper}"
        rows.setdefault(f"{one.claim}: {one.better} − {one.worse}", []).append(cell)
    lines = [["Claim", *(LABELS[metric] for metric in metrics)], ["---"] * (1 + len(metrics))]
    lines += [[claim, *cells] for claim, cells in rows.items()]
    caption = " ".join([note, METHOD, *[ONE_SEED] * (seeds == 1)])
    return "\n".join(["## The paper's claims", "", *(f"| {' | '.join(line)} |" for line in lines), "", caption, ""])

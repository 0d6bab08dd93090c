"""Plots what `findings.rate` trades, from the workspace's `guided` runs that differ only in it from the newest.

Usage: python benchmarks/trade_off.py [PICTURE]. The scores are those of the first seed, on validation.
"""

import sys

from baseline.guided_runs import guided_runs
from matplotlib.figure import Figure

RATE = "findings.rate"
CLINICAL = "val_clinical_macro_f1"
PANELS = {"val_bleu_1": "BLEU-1", "val_bleu_4": "BLEU-4", "val_rouge_l": "ROUGE-L"}


def main() -> None:
    def recipe(params: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in params.items() if not key.startswith((RATE, "seeds", "evaluate."))}

    runs = guided_runs()
    by_rate = {
        float(run.data.params[RATE]): min(seeds, key=lambda seed: int(seed.data.params["seed"])).data.metrics
        for run, seeds in reversed(runs)
        if recipe(run.data.params) == recipe(runs[0][0].data.params)
    }
    if len(by_rate) < 2:
        print(f"The trade-off: skipped, as GLVE_HOME has no two `guided` runs that differ only in {RATE}.")
        return
    points = sorted(by_rate.items())
    for rate, scores in points:
        print(f"{RATE} {rate:g}:", ", ".join(f"{name} {scores[name]:.4f}" for name in (CLINICAL, *PANELS)))

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (name, label) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        axes.plot(*zip(*((scores[CLINICAL], scores[name]) for _, scores in points), strict=True), "o-")
        for rate, scores in points:
            axes.annotate(f"{rate:g}", (scores[CLINICAL], scores[name]), (5, 4), textcoords="offset points")
        axes.axhline(points[0][1][name.replace("val_", "val_constant_")], color="grey", linestyle="--")
        axes.set(xlabel="clinical macro F1", ylabel=label)
        axes.margins(0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Validation scores for each {RATE}. Dashed: one fixed report.", fontsize=11)
    if sys.argv[1:]:
        figure.savefig(sys.argv[1], dpi=100)


if __name__ == "__main__":
    main()

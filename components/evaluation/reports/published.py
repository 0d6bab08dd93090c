"""The scores that Lee et al. (Sensors 22(4):1429, 2022) published."""

METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "clinical_macro_f1", "clinical_micro_f1")
# The IU X-ray test split, in the order of METRICS. The paper quotes the first two from earlier work.
PUBLISHED: dict[str, tuple[float | None, ...]] = {
    "CoATT": (0.455, 0.288, 0.205, 0.154, None, 0.369),
    "CMAS-RL": (0.464, 0.301, 0.210, 0.154, None, 0.362),
    "r2gen": (0.4502, 0.2900, 0.2124, 0.1662, 0.1868, 0.3611),
    "glve-unpretrained": (0.4579, 0.2941, 0.2044, 0.1476),
    "glve": (0.4867, 0.3002, 0.2049, 0.1484, 0.1888, 0.3710),
    "cedt": (0.4600, 0.3020, 0.2188, 0.1678, 0.1841, 0.3544),
    "glve-cedt": (0.5064, 0.3195, 0.2201, 0.1603, 0.1924, 0.3802),
    "gove": (0.4566, 0.2910, 0.1967, 0.1365),
    "love": (0.4266, 0.2515, 0.1767, 0.1335),
}
QUOTED = ("CoATT", "CMAS-RL")


def published(model: str) -> dict[str, float | None]:
    return dict(zip(METRICS, PUBLISHED.get(model, ()), strict=False))

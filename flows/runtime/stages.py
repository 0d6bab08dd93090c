"""The names of a training run's stages, as its estimate and its status give them."""

from glve_cedt.infra.settings import Settings

INGEST = "ingest"
VALIDATE = "validate"
PRETRAIN = "pretrain GLVE"
SCORE_PRETRAINING = "score the pretrained GLVE"
CALIBRATE = "calibrate the reader"
SCORE_READER = "score the reader"
REGISTER = "register"


def of_steps(settings: Settings, pretrains: bool, has_writer: bool) -> list[str]:
    """Those that a later run can reuse, in their order."""
    names = [PRETRAIN, SCORE_PRETRAINING] if pretrains else []
    if settings.findings.enabled:
        names += [*(member(settings, number) for number in range(settings.reader.members)), CALIBRATE, SCORE_READER]
    return names + [name(settings, seed) for name in (writer, reports) for seed in settings.seeds if has_writer]


def member(settings: Settings, member: int) -> str:
    return f"train the reader, member {member + 1} of {settings.reader.members}"


def writer(settings: Settings, seed: int) -> str:
    return f"train the writer, {_place(settings, seed)}"


def reports(settings: Settings, seed: int) -> str:
    return f"write and score reports, {_place(settings, seed)}"


def _place(settings: Settings, seed: int) -> str:
    return f"seed {settings.seeds.index(seed) + 1} of {len(settings.seeds)}"

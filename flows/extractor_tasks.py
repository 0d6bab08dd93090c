"""Pretraining GLVE, scoring it and registering it."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.manifest import read_labelled_images
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.reader import pretraining
from glve_cedt.components.reader.extractor import for_pretraining, starting_weights_id
from glve_cedt.components.reader.pretraining_scores import ExtractorScores, score_extractor
from glve_cedt.components.training.checkpoints import History
from glve_cedt.components.training.loop import OnEpoch, best_epoch
from glve_cedt.flows.session import Data, Session
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.runner import Step
from glve_cedt.infra.storage.files import digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extractor:
    folder: Path
    version: Version
    history: History | None = None  # None where it came from the registry
    scores: ExtractorScores | None = None


def weights_identity(session: Session, extractor: Extractor | None) -> str:
    """Of what the CNNs start from: the pretrained extractor if there is one."""
    return extractor.version.tags["identity"] if extractor else starting_weights_id(session.settings.extractor)


def recorder(step: Step, run: Run) -> OnEpoch:
    def record(history: History) -> None:
        step.share_checkpoints()
        run.log_curves(history)

    return record


@task(cache_policy=NO_CACHE)
def pretrain(session: Session, parent: Run, data: Data) -> Extractor:
    assert data.labelled
    labelled, settings = data.labelled, session.settings
    architecture = for_pretraining(settings.extractor)

    def compute(step: Step) -> History:
        images = [image for image in read_labelled_images(labelled) if image.split != "test"]
        return pretraining.pretrain(
            images,
            cache_pixels((one.image for one in images), architecture.resize, session.workspace),
            architecture,
            settings.pretrain,
            device=choose_device(settings.device),
            output=step.output,
            checkpoints=step.checkpoints,
            on_epoch=recorder(step, run),
        )

    with parent.child("pretrain") as run:
        run.log_params(flatten({"extractor": architecture.model_dump(), "pretrain": settings.pretrain.model_dump()}))
        depends_on = (labelled.fingerprint, _recipe(session))
        step = session.steps.run("pretrain", "components.reader.pretraining", depends_on, compute)
        run.log_curves(step.result)
        run.log_metrics({"best_epoch": best_epoch(step.result, "loss")})
        for split in session.splits:
            scores = _score(session, step, labelled, split)
            run.log_metrics({f"{split}_{name}": value for name, value in scores.metrics().items()})
        tags = {"fingerprint": labelled.fingerprint, "recipe": _recipe(session), "code": session.code_version}
        version = session.registry.register(
            session.extractor_name(data), step.output_digest, run, tags, lambda: step.output
        )
        run.tag(model_version=version, reused=step.reused)
    return Extractor(step.output, version, step.result, scores)


@task(name="find extractor", cache_policy=NO_CACHE)
def registered_extractor(session: Session, data: Data) -> Extractor | None:
    """The newest one that was pretrained with these settings and, if ChestX-ray14 is given, on that very data."""
    same_data = {"fingerprint": data.labelled.fingerprint} if data.labelled else {}
    versions = session.registry.versions(session.extractor_name(data), recipe=_recipe(session), **same_data)
    if not versions:
        return None
    log.info("Reusing the pretrained extractor %s.", versions[-1])
    return Extractor(session.registry.download(versions[-1]), versions[-1])


def _recipe(session: Session) -> str:
    extractor = for_pretraining(session.settings.extractor)
    return digest(extractor.model_dump(), session.settings.pretrain.model_dump(), starting_weights_id(extractor))


def _score(session: Session, pretrained: Step, labelled: Manifest, split: str) -> ExtractorScores:
    def compute(step: Step) -> dict[str, object]:
        images = [image for image in read_labelled_images(labelled) if image.split == split]
        pixels = cache_pixels((one.image for one in images), session.settings.extractor.resize, session.workspace)
        return asdict(score_extractor(pretrained.output, images, pixels, choose_device(session.settings.device)))

    depends_on = (pretrained.output_digest, labelled.fingerprint, split)
    step = session.steps.run("score", "components.reader.pretraining_scores", depends_on, compute)
    return ExtractorScores(**step.result)

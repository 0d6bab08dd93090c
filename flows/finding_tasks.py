"""Fine-tuning the extractor on the reports' findings, once for all of `guided`'s seeds."""

import logging
from itertools import compress

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.manifest import read_labelled_images, read_studies
from glve_cedt.components.reader import fine_tuning
from glve_cedt.components.reader.calibration import thresholds
from glve_cedt.components.reader.labels import prevalences
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.training.checkpoints import History
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.flows.extractor_tasks import Extractor, recorder, weights_identity
from glve_cedt.flows.session import Data, Session
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.runner import Step

log = logging.getLogger(__name__)


def with_learnable_findings(session: Session, data: Data) -> Session:
    """Reports that the labeller can't read, as in another language, still train a model."""
    settings = session.settings
    if not settings.findings.enabled:
        return session
    if prevalences([study.report for study in read_studies(data.reports) if study.split == "train"]):
        return session
    log.warning("The labeller sees no finding in the training reports, so the model gets no finding classifier.")
    return session.with_settings(settings.model_copy(update={"findings": FindingSettings(enabled=False)}))


@task(name="fine-tune", cache_policy=NO_CACHE)
def fine_tune(session: Session, parent: Run, data: Data, extractor: Extractor | None) -> None:
    with parent.child("finetune") as run:
        run.log_params(flatten({"finetune": session.settings.finetune.model_dump()}))
        step = fine_tuning_step(session, run, data, extractor)
        run.log_curves(step.result)
        record = ValidationLogits.load(step.output)
        aurocs = {f"val_auroc_{name}": value for name, value in record.aurocs().items()}
        run.log_metrics({"best_epoch": best_epoch(step.result, "auroc"), **aurocs})
        seen = thresholds(record, session.settings.findings).isfinite().any(dim=0).tolist()
        stated = ", ".join(compress(record.prevalences, seen)) or "none"
        log.info("The findings that the model will be able to state: %s.", stated)
        run.tag(reused=step.reused, findings=stated)


def fine_tuning_step(session: Session, run: Run, data: Data, extractor: Extractor | None) -> Step:
    """A seed, on whichever worker, finds this step finished."""
    settings = session.settings
    labelled = data.labelled if settings.finetune.chestxray14_share else None

    def compute(step: Step) -> History:
        studies = [study for study in read_studies(data.reports) if study.split != "test"]
        nih = [one for one in read_labelled_images(labelled) if one.split == "train"] if labelled else []
        images = [*(image for study in studies for image in study.images), *(one.image for one in nih)]
        return fine_tuning.fine_tune(
            studies,
            nih,
            cache_pixels(images, settings.extractor.resize, session.workspace),
            settings.extractor,
            settings.finetune,
            pretrained=extractor.folder if extractor else None,
            device=choose_device(settings.device),
            output=step.output,
            checkpoints=step.checkpoints,
            on_epoch=recorder(step, run),
        )

    start = weights_identity(session, extractor)
    recipe = settings.model_dump(include={"extractor", "finetune"})
    depends_on = (
        data.reports.fingerprint,
        labelled and labelled.fingerprint,
        recipe,
        start,
        load_lexicon().fingerprint,
    )
    return session.steps.run("finetune", "components.reader.fine_tuning", depends_on, compute)

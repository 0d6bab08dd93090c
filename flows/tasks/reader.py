"""Training the reader, which all of a run's seeds share: fine-tuning on the reports' findings, then calibration."""

import logging
from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.reader.calibration import calibrate
from glve_cedt.components.reader.extractor import starting_weights_id
from glve_cedt.components.reader.fine_tuning import fine_tune
from glve_cedt.components.reader.labels import prevalences
from glve_cedt.components.reader.trained import TrainedReader
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.flows.runtime.data import LEARNING_SPLITS, Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.mlflow.tracking import Run

log = logging.getLogger(__name__)


@task(name="train reader", cache_policy=NO_CACHE)
def train_reader(session: Session, parent: Run, data: Data, extractor: Extractor | None) -> TrainedReader | None:
    """None for reports that the labeller can't read, as in another language. They still train a writer."""
    settings, studies = session.settings, data.studies(*LEARNING_SPLITS)
    if not prevalences(data.studies("train")):
        log.warning("The labeller sees no finding in the training reports, so the model gets no reader.")
        return None
    with parent.child("finetune") as run:
        run.log_params(flatten({"finetune": settings.finetune.model_dump()}))
        call = partial(
            fine_tune,
            studies,
            data.labelled("train") if settings.finetune.chestxray14_share else [],
            extractor.weights if extractor else None,
            settings.extractor,
            settings.finetune,
        )
        starting_weights = None if extractor else starting_weights_id(settings.extractor)
        step = session.steps.run(
            "finetune", "Training the reader", call, environment=starting_weights, on_epoch=run.log_curves
        )
        reader = calibrate(step.output, settings.findings)

        run.log_curves(step.result)
        aurocs = ValidationLogits.load(step.output.folder).aurocs()
        run.log_metrics({f"val_auroc_{name}": value for name, value in aurocs.items()})
        run.log_metrics({"best_epoch": best_epoch(step.result, "auroc")})
        stated = ", ".join(reader.findings_with_a_threshold()) or "none"
        log.info("The findings that the model will be able to state: %s.", stated)
        run.tag(reused=step.reused, findings=stated)
    return reader

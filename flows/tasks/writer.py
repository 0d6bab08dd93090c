"""One seed: training its writer, assembling the model that holds it, and writing and scoring its reports."""

from collections import UserDict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from glve_cedt.components.evaluation.report_scores import Evaluation
from glve_cedt.components.evaluation.scorer import r2gen_protocol
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED, STYLES, Prediction, reports_by_id
from glve_cedt.components.reader.description import reader_folder
from glve_cedt.components.reader.starting_point import starting_weights_id
from glve_cedt.components.release.lineage import predictions_tag
from glve_cedt.components.text.overlap import corpus_bleu
from glve_cedt.components.training.loop import validation_rank
from glve_cedt.components.writer.finishing import assemble, collect_phrases, find_phrases
from glve_cedt.components.writer.training import TrainingResult, read_corpus, train
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import reports_stage, writer_stage
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.flows.runtime.workers import Workers, local_data
from glve_cedt.flows.tasks.pretraining import Extractor, for_a_worker, local_extractor
from glve_cedt.flows.tasks.reader import CalibratedReader
from glve_cedt.flows.tasks.scoring import input_faults, predict, score_reports
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.settings import FindingSettings, ModelSettings, Settings
from glve_cedt.infra.settings_loading import flatten, load_settings
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.steps.provenance import own_code_version


@dataclass(frozen=True)
class WrittenSeed:
    seed: int
    model: Artifact
    training: TrainingResult
    predictions: UserDict[str, dict[str, list[Prediction]]]  # by split and style. Prefect would search a plain dict.


@dataclass(frozen=True)
class ScoredSeed(WrittenSeed):
    run: Run
    evaluations: dict[str, Evaluation]  # by split, of the conventional style
    grounded: dict[str, Evaluation]  # empty for a model without a reader
    rank: tuple[float, ...]  # the highest is the best seed

    @property
    def style(self) -> str:
        """The one that it serves."""
        return GROUNDED if self.grounded else CONVENTIONAL

    @property
    def served(self) -> dict[str, Evaluation]:
        return self.grounded or self.evaluations


def write_seeds(
    workers: Workers | None,
    session: Session,
    parent: Run,
    data: Data,
    extractor: Extractor | None,
    reader: CalibratedReader | None,
    served_only: bool = False,
) -> Iterator[WrittenSeed]:
    """The seeds in order. Any workers get them all now, and without workers each is trained when it is taken."""
    seeds = session.settings.seeds
    if not workers:
        return (_write_seed(session, parent, data, extractor, reader, seed, served_only) for seed in seeds)
    work = partial(_seed_on_a_worker, data, for_a_worker(extractor), reader, served_only)
    activity = "train writer and write reports"
    jobs = [workers.submit(activity, f"seed {seed}", session, parent, partial(work, seed)) for seed in seeds]
    results = (wait() for wait in jobs)
    return (replace(written, model=session.steps.local_copy(written.model)) for written in results)


def _seed_on_a_worker(
    data: Data,
    extractor: Extractor | None,
    reader: CalibratedReader | None,
    served_only: bool,
    seed: int,
    session: Session,
    parent: Run,
) -> WrittenSeed:
    data, extractor = local_data(session, parent, data, with_labels=False), local_extractor(session, extractor)
    if reader:
        stored, ensemble = map(session.steps.local_copy, (reader.stored, reader.ensemble))
        reader = replace(reader, stored=stored, ensemble=ensemble)
    return _write_seed(session, parent, data, extractor, reader, seed, served_only)


def _write_seed(
    session: Session,
    parent: Run,
    data: Data,
    extractor: Extractor | None,
    reader: CalibratedReader | None,
    seed: int,
    served_only: bool,
) -> WrittenSeed:
    with parent.seed(seed) as run:
        model, training = train_writer(session, run, data, extractor, reader, seed)
        session.status.begin(reports_stage(session.settings, seed))
        predictions = {split: generate(session, run, data, model, split, served_only) for split in session.splits}
    return WrittenSeed(seed, model, training, UserDict(predictions))


def score_seed(session: Session, parent: Run, data: Data, written: WrittenSeed) -> ScoredSeed:
    evaluations, grounded = {}, {}
    with parent.seed(written.seed) as run:
        for split, by_style in written.predictions.items():
            evaluations[split] = score_reports(session, run, data, by_style[CONVENTIONAL], split, CONVENTIONAL)
            if GROUNDED in by_style:
                grounded[split] = score_reports(session, run, data, by_style[GROUNDED], split, GROUNDED)
    rank: tuple[float, ...] = validation_rank(written.training.best, session.settings.train.select_by)
    if grounded:
        rank = (_served_bleu(data, reports_by_id(written.predictions["val"][GROUNDED])), *rank)
    session.status.finish(reports_stage(session.settings, written.seed))
    return ScoredSeed(**vars(written), run=run, evaluations=evaluations, grounded=grounded, rank=rank)


def _served_bleu(data: Data, reports: dict[str, str]) -> float:
    """BLEU-4 on validation. Seeds share a reader, so only their wording differs."""
    studies, protocol = data.studies("val"), r2gen_protocol(data.studies("train"))
    written = [protocol.prediction(reports[study.id]) for study in studies]
    return round(corpus_bleu(written, [protocol.reference(study.report) for study in studies])[3], 6)


@task(name="train writer", task_run_name="train writer, seed {seed}")
def train_writer(
    session: Session, run: Run, data: Data, extractor: Extractor | None, reader: CalibratedReader | None, seed: int
) -> tuple[Artifact, TrainingResult]:
    settings, studies = session.settings, data.for_the_writer(session.settings.train)
    final = settings.model if reader else settings.model.model_copy(update={"findings": FindingSettings()})
    names = {"variant": settings.variant, "preset": settings.preset, "seed": seed}
    run.log_params(flatten({**names, **final.model_dump(), "train": settings.train.model_dump(exclude={"devices"})}))

    findings, prompts = (reader.writer_findings, reader.validation_prompts) if reader else ((), [])
    in_training = settings_in_training(settings, has_reader=bool(reader))
    glve = extractor.weights if extractor else None
    if reader:
        glve = reader.ensemble
    recipe = settings.train.model_copy(update={"devices": 1})  # so that a run can be resumed on fewer or more
    reading = partial(read_corpus, data.studies("train"), settings.text.min_count, bool(findings))
    corpus = session.steps.run("text", "Reading the training reports", reading).result
    call = partial(
        train, studies, corpus, glve, findings, prompts, in_training, recipe, seed=seed, synthetic=data.synthetic
    )
    starting_weights = None if glve else starting_weights_id(settings.extractor)
    activity = f"Training the writer of {settings.variant}, seed {seed}"
    on_epoch = session.status.following(writer_stage(settings, seed), recipe.epochs, run.log_curves)
    environment = starting_weights, own_code_version(settings.extractor.crop)
    trained = session.steps.run("train", activity, call, environment=environment, on_epoch=on_epoch)
    run.tag(reused=run.tags.get("reused", trained.reused))  # a repeated run keeps what it first recorded
    _log_training(run, trained.result)

    stored, phrase_bank = trained.output, None
    if reader and findings and final.findings.consensus:
        finding = partial(find_phrases, data.studies("train"), settings.text)
        phrases = session.steps.run("text", "Counting the training reports' phrases", finding).result
        collection = partial(collect_phrases, stored, reader.ensemble, phrases, studies, prompts, seed)
        phrase_bank = session.steps.run("assemble", "Collecting the editor's phrases", collection).result
    if reader or final != in_training:
        assembly = partial(assemble, stored, reader.stored if reader else None, phrase_bank, final)
        stored = session.steps.run("assemble", "Putting the model together", assembly).output
    session.status.finish(writer_stage(settings, seed))
    return stored, trained.result


@task(name="write reports", task_run_name="write reports, {split}")
def generate(
    session: Session, run: Run, data: Data, model: Artifact, split: str, served_only: bool = False
) -> dict[str, list[Prediction]]:
    """By style, the served one first."""
    studies, is_frozen = data.studies(split), session.settings.train.freeze_extractor
    styles = STYLES if reader_folder(model.folder) else (CONVENTIONAL,)
    faults = input_faults(session, model, studies)
    predictions = {}
    for style in styles[:1] if served_only else styles:
        predictions[style], address = predict(session, model, studies, style, faults, is_frozen)
        run.tag(**{predictions_tag(split, style): address})
    return predictions


def settings_in_training(settings: Settings, has_reader: bool) -> ModelSettings:
    """Settings that don't affect the weights are reset to their defaults, so that changing them retrains nothing."""
    decoding_picks_the_epoch = settings.train.select_by == "bleu_4"
    decode = settings.decode if decoding_picks_the_epoch else load_settings(settings.preset, settings.variant).decode
    return settings.model.model_copy(update={"decode": decode, "findings": FindingSettings(enabled=has_reader)})


def _log_training(run: Run, training: TrainingResult) -> None:
    run.log_curves(training.history)
    losses = {"val_loss": training.best["val_loss"], "val_loss_shuffled": training.val_loss_shuffled}
    weights = {
        f"decoder_layer_{layer}_level_{level}_weight": weight
        for layer, row in enumerate(training.level_weights or (), start=1)
        for level, weight in enumerate(row, start=1)
    }
    run.log_metrics({"best_epoch": training.best_epoch, **losses, **weights})

import pytest

from glve_cedt.components.writer.training import read_corpus, train
from glve_cedt.infra.settings_loading import load_settings


@pytest.fixture
def train_in(phantom_studies, context_in, tmp_path):
    def run(name, *overrides, seed=0, **context):
        noisy = ["train.epochs=3", "train.decay_every=2", "transformer.dropout=0.1", "text.max_tokens=8"]
        settings = load_settings("tiny", "glve-unpretrained", overrides=[*noisy, *overrides])
        context = context_in(tmp_path / name, **context)
        given = (
            phantom_studies,
            read_corpus(phantom_studies, 1, is_grounded=False),
            None,
            (),
            (),
            settings.model,
            settings.train,
        )
        training = train(*given, seed=seed, synthetic=True, context=context)
        return training, (context.output / "weights.safetensors").read_bytes()

    return run

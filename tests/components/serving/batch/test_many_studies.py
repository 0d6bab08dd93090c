import numpy as np
import pytest

import glve_cedt
from glve_cedt.components.inference.study_images import GivenImage
from glve_cedt.components.serving.batch.many_studies import read_each
from glve_cedt.infra.errors import InputError


@pytest.fixture
def given(phantom_studies):
    return [[GivenImage(image.uri, image.view) for image in study.images] for study in phantom_studies]


def test_batches_give_each_study_what_it_gets_alone_and_a_bad_one_its_error(small_model, given):
    predictor = glve_cedt.load(small_model.exported)
    error, *predictions = read_each(predictor, [[GivenImage(__file__)], *given])
    assert isinstance(error, InputError) and "is not an image" in str(error)
    for ours, study in zip(predictions, given, strict=True):
        alone = predictor.read_study(study)
        assert predictor.document(ours, "ab") == predictor.document(alone, "ab")
        assert np.allclose([one.heat_map for one in ours.views], [one.heat_map for one in alone.views], atol=1e-4)

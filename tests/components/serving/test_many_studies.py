import multiprocessing
from functools import partial
from itertools import chain

import numpy as np

import glve_cedt
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.data.parallel import read_ahead
from glve_cedt.components.serving.given_studies import GivenStudy, decode
from glve_cedt.components.serving.many_studies import BATCH, read_each
from glve_cedt.infra.errors import InputError


def test_batches_give_each_study_what_it_gets_alone_and_a_bad_one_its_error(small_model, phantom_studies):
    predictor = glve_cedt.load(small_model.exported)
    wanted = {"bad": GivenStudy([ImageFile(__file__)])}
    for study in phantom_studies:
        wanted[study.id] = GivenStudy([ImageFile(image.uri, image.view) for image in study.images])
    error, *predictions = (answer.prediction for answer in read_each(predictor, wanted, with_crops=True))
    assert isinstance(error, InputError) and "is not an image" in str(error)
    for batched, study in zip(predictions, phantom_studies, strict=True):
        alone = predictor.read(**{image.view: image.uri for image in study.images})
        assert batched.id == study.id and predictor.document(batched, "ab") == predictor.document(alone, "ab")
        assert np.allclose(batched.views[0].heat_map, alone.views[0].heat_map, atol=1e-4)
        assert np.allclose(batched.features, alone.features, atol=1e-4) and alone.features.std() > 0


def test_for_a_gpu_a_long_list_is_decoded_by_other_processes_that_end_with_it(small_model, phantom_studies):
    predictor = glve_cedt.load(small_model.exported)
    study = GivenStudy([ImageFile(image.uri) for image in phantom_studies[0].images])
    wanted = {str(number): study for number in range(BATCH + 1)} | {"bad": GivenStudy([ImageFile(__file__)])}
    before = set(multiprocessing.active_children())
    with read_ahead(partial(decode, predictor.decoder), list(wanted.items()), BATCH) as decoding:
        [first] = next(decoding)
        assert set(multiprocessing.active_children()) - before
        *others, bad = chain.from_iterable(decoding)
    assert [entry.id for entry in (first, *others, bad)] == list(wanted) and isinstance(bad.study, InputError)
    [prediction] = predictor.read_decoded([others[-1].study], with_crops=False)
    assert prediction.report == predictor.report(*(file.path for file in study.files))
    assert set(multiprocessing.active_children()) <= before

import numpy as np
import pytest

import glve_cedt
from glve_cedt.components.serving import many_studies
from glve_cedt.components.serving.study_images import GivenImage
from glve_cedt.infra.errors import InputError


@pytest.fixture
def given(phantom_studies):
    return {one.id: [GivenImage(image.uri, image.view) for image in one.images] for one in phantom_studies}


def test_batches_give_each_study_what_it_gets_alone_also_beyond_the_images_that_are_kept(
    small_model, given, monkeypatch
):
    monkeypatch.setattr(many_studies, "KEPT_BYTES", 100_000)
    reporter = glve_cedt.load(small_model.exported)
    for ours, study in zip(many_studies.read_many(reporter, given), given.values(), strict=True):
        alone = reporter.read_study(study)
        assert reporter.document(ours, "ab") == reporter.document(alone, "ab")
        assert np.allclose([one.heat_map for one in ours.views], [one.heat_map for one in alone.views], atol=1e-4)


def test_a_bad_file_is_named_before_any_report_is_written(small_model, given):
    with pytest.raises(InputError, match=r"^the last: .* is not an image"):
        many_studies.read_many(glve_cedt.load(small_model.exported), given | {"the last": [GivenImage(__file__)]})

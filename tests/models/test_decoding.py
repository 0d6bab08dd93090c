import torch
from baseline.counting import Waits
from baseline.plain_search import plain_search
from hypothesis import given, settings
from hypothesis import strategies as st

from glve_cedt.models import END, START, UNKNOWN
from glve_cedt.models.cedt import beam_search, sample


def next_words(model, features, mask, prefix):
    log_probabilities = model(features, mask, torch.tensor([[START, *prefix]]))[0, -1].log_softmax(0).tolist()
    return [(word, value) for word, value in enumerate(log_probabilities) if word > UNKNOWN or (word == END and prefix)]


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 4), st.sampled_from([0, 1, 2]), st.sampled_from([1, 3, 9]))
def test_a_batch_gets_the_reports_of_a_plain_search(cedt, studies, seed, beams, length_penalty, min_tokens):
    model, (features, mask) = cedt(seed), studies(3)
    model.logits.bias.data[END] += seed % 3  # so that studies end at different times
    options = {"beams": beams, "max_tokens": 6, "min_tokens": min_tokens, "length_penalty": length_penalty}
    found = beam_search(model, features, mask, **options)
    assert found == plain_search(model, features, mask, **options)
    assert all(min(min_tokens, 6) <= len(report) <= 6 for report in found)


def test_a_report_does_not_depend_on_its_batch(cedt, studies):
    model, (features, mask) = cedt(3), studies(8)
    options = {"beams": 3, "max_tokens": 12, "length_penalty": 1}
    together = beam_search(model, features, mask, **options)
    assert len({tuple(report) for report in together}) > 1
    assert together == [beam_search(model, features[[i]], mask[[i]], **options)[0] for i in range(8)]


def test_a_wide_beam_finds_the_likeliest_report(cedt, studies):
    model, (features, mask) = cedt(), studies(1)
    pairs = [
        (first_score + second_score, [first, second])
        for first, first_score in next_words(model, features, mask, [])
        for second, second_score in next_words(model, features, mask, [first])
    ]
    best = [word for word in max(pairs)[1] if word != END]
    assert beam_search(model, features, mask, beams=64, max_tokens=2, length_penalty=0) == [best]


def test_special_tokens_and_empty_reports_never_come_out(cedt, studies):
    model = cedt()
    model.logits.bias.data[: UNKNOWN + 1] = 50
    for report in beam_search(model, *studies(2), beams=3, max_tokens=5, length_penalty=0):
        assert report and min(report) > UNKNOWN


def test_the_host_waits_once_in_four_tokens_and_for_the_result(cedt, studies):
    model, (features, mask) = cedt(), studies(4)
    model.logits.bias.data[END] = -100
    with Waits() as searching:
        beam_search(model, features, mask, beams=3, max_tokens=20, length_penalty=0)
    with Waits() as sampling:
        sample(model, features, mask, None, max_tokens=20)
    assert searching.count == sampling.count == 20 // 4 + 1

from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.rouge.rouge import my_lcs

from glve_cedt.components.text.overlap import SubsequenceIndex, occurrences

texts = st.lists(st.sampled_from("abcd"), max_size=9)


@given(texts, st.lists(texts, max_size=5))
def test_all_references_at_once_give_the_subsequences_of_each_alone(text, references):
    assert SubsequenceIndex(references).total_length(text) == sum(my_lcs(text, reference) for reference in references)


@given(texts, texts)
def test_shared_occurrences_are_bleus_clipped_count(ours, theirs):
    clipped = Counter(pairwise(ours)) & Counter(pairwise(theirs))
    assert len(set(occurrences(ours, 2)) & set(occurrences(theirs, 2))) == clipped.total()

"""Beam search without a cache, as in R2Gen: the decoder runs over the whole prefix of every beam at every step."""

import torch
from torch import Tensor

from glve_cedt.models import END, START, UNKNOWN
from glve_cedt.models.cedt import Cedt


@torch.no_grad()
def plain_search(
    model: Cedt,
    features: Tensor,
    mask: Tensor,
    *,
    beams: int,
    max_tokens: int,
    length_penalty: float,
    min_tokens: int = 1,
) -> list[list[int]]:
    levels = model.encoder_levels(features, mask)
    # By study, each beam's score and words.
    live: dict[int, list[tuple[float, list[int]]]] = {study: [(0.0, [])] for study in range(len(features))}
    ended: dict[int, list[tuple[float, list[int]]]] = {study: [] for study in live}
    for length in range(1, max_tokens + 1):
        owners = [study for study, paths in live.items() for _ in paths]
        prefixes = torch.tensor([[START, *words] for paths in live.values() for _, words in paths])
        state = model.first_state([level[owners] for level in levels], mask[owners])
        logits = model.decode(prefixes.to(features.device), state)[0]
        log_probabilities = iter(logits[:, -1].log_softmax(1).tolist())  # a row for each beam
        for study, paths in list(live.items()):
            longer = [
                (score + log_probability, words, word)
                for score, words in paths
                for word, log_probability in enumerate(next(log_probabilities))
                if word > UNKNOWN or (word == END and len(words) >= min_tokens)
            ]
            still_open = []
            for score, words, word in sorted(longer, reverse=True)[:beams]:
                if word == END or length == max_tokens:
                    ended[study].append((score / length**length_penalty, [*words, word]))
                else:
                    still_open.append((score, [*words, word]))
            done = ended[study]
            if not still_open or (len(done) >= beams and max(done)[0] >= still_open[0][0] / length**length_penalty):
                del live[study]
            else:
                live[study] = still_open
        if not live:
            break
    return [[word for word in max(paths)[1] if word != END] for paths in ended.values()]

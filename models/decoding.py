"""Batched beam search on the decoder's cached state. Each study is searched as if it were alone."""

import math

import torch
from torch import Tensor

from glve_cedt.models.cedt import Cedt
from glve_cedt.models.tokens import END, PAD, START, UNKNOWN

TOKENS_BETWEEN_CHECKS = 4  # asking which studies are done makes the host wait for a GPU


def rule_out(scores: Tensor, *tokens: int) -> None:
    """Sets their scores [..., vocabulary] to -∞. A list as the index would be copied to a GPU, and waited for."""
    for token in tokens:
        scores[..., token].fill_(-math.inf)


@torch.no_grad()
def beam_search(
    model: Cedt,
    features: Tensor,
    mask: Tensor,
    *,
    beams: int,
    max_tokens: int,
    length_penalty: float,
    min_tokens: int = 1,
    prompt: Tensor | None = None,
) -> list[list[int]]:
    """Each study's best tokens, without START and END: at least `min_tokens`, and never UNKNOWN.

    Finished reports are ranked by log-probability / length ** `length_penalty`. A study is done once `beams`
    reports have ended and the best of them ranks above every open one. It leaves the batch at the next check.
    """
    device = features.device
    count = len(features)
    state = model.encode(features, mask, prompt)
    studies = torch.arange(count, device=device)  # those in the batch
    tokens = torch.full((count, 1), START, device=device)  # [studies × beams, length]
    scores = torch.zeros(count, 1, device=device)  # [studies, beams]
    ended = torch.zeros(count, dtype=torch.long, device=device)
    best_ranks = torch.full((count,), -math.inf, device=device)
    best_tokens = torch.full((count, max_tokens), END, device=device)

    for length in range(1, max_tokens + 1):
        logits, state = model.decode(tokens[:, -1:], state)
        log_probabilities = logits[:, 0].float().log_softmax(dim=1)
        rule_out(log_probabilities, PAD, START, UNKNOWN, *[END] * (length <= min_tokens))
        size = log_probabilities.shape[1]
        candidates = (scores.reshape(-1, 1) + log_probabilities).view(len(studies), -1)
        first_rows = torch.arange(len(studies), device=device).unsqueeze(1) * scores.shape[1]
        scores, chosen = candidates.topk(min(beams, candidates.shape[1]), dim=1)
        rows, words = first_rows + chosen // size, chosen % size
        paths = torch.cat([tokens[rows], words.unsqueeze(2)], dim=2)  # [studies, beams, length + 1]

        ends = (words == END) | (length == max_tokens)
        ranks, winners = (scores / length**length_penalty).masked_fill(~ends, -math.inf).max(dim=1)
        better = ranks > best_ranks[studies]
        winning = paths[:, :, 1:].take_along_dim(winners[:, None, None], dim=1)[:, 0]
        best_ranks[studies] = ranks.where(better, best_ranks[studies])
        best_tokens[studies, :length] = winning.where(better[:, None], best_tokens[studies, :length])
        ended[studies] += ends.sum(dim=1)

        scores = scores.masked_fill(ends, -math.inf)
        hope = scores.amax(dim=1) / length**length_penalty
        still_open = hope.isfinite() & ((ended[studies] < beams) | (hope > best_ranks[studies]))
        scores = scores.masked_fill(~still_open[:, None], -math.inf)
        if length % TOKENS_BETWEEN_CHECKS == 0 and len(kept := still_open.nonzero()[:, 0]) < len(studies):
            if not len(kept):
                break
            state = state.with_studies(kept)
            studies, scores, rows, paths = studies[kept], scores[kept], rows[kept], paths[kept]
        state, tokens = state.with_rows(rows.flatten()), paths.flatten(0, 1)

    return [[token for token in row if token != END] for row in best_tokens.tolist()]


@torch.no_grad()
def sample(model: Cedt, features: Tensor, mask: Tensor, prompt: Tensor, *, max_tokens: int) -> list[list[int]]:
    """A report for each study, from torch's generator, without START and END."""
    state = model.encode(features, mask, prompt)
    tokens = torch.full((len(features), 1), START, device=features.device)
    for length in range(1, max_tokens + 1):
        logits, state = model.decode(tokens[:, -1:], state)
        rule_out(logits, PAD, START, UNKNOWN)
        tokens = torch.cat([tokens, logits[:, 0].softmax(dim=1).multinomial(1)], dim=1)
        if length % TOKENS_BETWEEN_CHECKS == 0 and (tokens == END).any(dim=1).all():
            break
    return [row[1 : [*row, END].index(END)] for row in tokens.tolist()]

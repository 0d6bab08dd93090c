"""Generating a batch of reports from the decoder's cached state, by beam search or by sampling."""

import math

import torch
from torch import Tensor

from glve_cedt.models.cedt import Cedt
from glve_cedt.models.tokens import END, PAD, START, UNKNOWN

TOKENS_BETWEEN_CHECKS = 4  # asking which studies are done makes the host wait for a GPU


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
    """Returns each study's best tokens, without START and END: at least `min_tokens`, and never UNKNOWN.

    Each study is searched as if it were alone. Finished reports are ranked by log-probability / length **
    `length_penalty`. A study is done once `beams` reports have ended and the best of them ranks above every open one.
    """
    device = features.device
    count = len(features)
    state = model.encode(features, mask, prompt)
    studies = torch.arange(count, device=device)  # a study that is done leaves the batch at the next check
    tokens = torch.full((count, 1), START, device=device)  # [studies × beams, length]
    scores = torch.zeros(count, 1, device=device)  # [studies, beams]
    ended = torch.zeros(count, dtype=torch.long, device=device)
    best_ranks = torch.full((count,), -math.inf, device=device)
    best_tokens = torch.full((count, max_tokens), END, device=device)

    for length in range(1, max_tokens + 1):
        logits, state = model.decode(tokens[:, -1:], state)
        log_probabilities = logits[:, 0].float().log_softmax(dim=1)
        _rule_out(log_probabilities, PAD, START, UNKNOWN)
        if length <= min_tokens:
            _rule_out(log_probabilities, END)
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
        best_open = scores.amax(dim=1) / length**length_penalty
        still_open = best_open.isfinite() & ((ended[studies] < beams) | (best_open > best_ranks[studies]))
        scores = scores.masked_fill(~still_open[:, None], -math.inf)
        if length % TOKENS_BETWEEN_CHECKS == 0:
            kept = still_open.nonzero()[:, 0]
            if len(kept) == 0:
                break
            if len(kept) < len(studies):
                state = state.with_studies(kept)
                studies, scores, rows, paths = studies[kept], scores[kept], rows[kept], paths[kept]
        state, tokens = state.with_rows(rows.flatten()), paths.flatten(0, 1)

    return [[token for token in row if token != END] for row in best_tokens.tolist()]


@torch.no_grad()
def sample(model: Cedt, features: Tensor, mask: Tensor, prompt: Tensor, *, max_tokens: int) -> list[list[int]]:
    """Samples each study's tokens with torch's generator, and returns them without START and END."""
    state = model.encode(features, mask, prompt)
    tokens = torch.full((len(features), 1), START, device=features.device)
    for length in range(1, max_tokens + 1):
        logits, state = model.decode(tokens[:, -1:], state)
        _rule_out(logits, PAD, START, UNKNOWN)
        tokens = torch.cat([tokens, logits[:, 0].softmax(dim=1).multinomial(1)], dim=1)
        if length % TOKENS_BETWEEN_CHECKS == 0 and (tokens == END).any(dim=1).all():
            break
    return [row[1 : row.index(END)] if END in row else row[1:] for row in tokens.tolist()]


def _rule_out(scores: Tensor, *tokens: int) -> None:
    """Sets the tokens' scores [..., vocabulary] to -∞. Indexing by a list would copy it to a GPU, and wait for that."""
    for token in tokens:
        scores[..., token].fill_(-math.inf)

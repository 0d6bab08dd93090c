"""CEDT, the Cross Encoder-Decoder Transformer (Lee et al., 2022), on R2Gen's memory-driven decoder.

- Each decoder layer attends to the output of every encoder layer (a level) in parallel, and sums the results with
  the weights α, β and γ. Given the last level alone, it is R2Gen's decoder.
- Layers are pre-norm. Every level passes the encoder's one final norm, so weights (0, 0, 1) are a standard decoder.
- One `decode` serves training (all words at once), and beam search and sampling (a word at a time, from the cache).
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from glve_cedt.models import END, PAD, START, UNKNOWN
from glve_cedt.models.layers import Attention, Dropout, KeysValues
from glve_cedt.models.memory import ConditionalLayerNorm, NormCorrections, RelationalMemory

PROMPT_SCALE = 4  # makes a finding's embedding about as large as a word's

TOKENS_BETWEEN_CHECKS = 4  # asking which studies are done makes the host wait for a GPU


@dataclass(frozen=True)
class CedtConfig:
    width: int
    feed_forward: int
    layers: int
    heads: int
    memory_slots: int
    dropout: float
    attention_dropout: float
    feature_dropout: float
    levels: Literal["all", "last"] = "all"
    level_weights: Sequence[float] | None = None  # fixes α, β and γ. Without it, each decoder layer learns its own.
    share_level_attention: bool = False


@dataclass(frozen=True)
class DecoderState:
    """What decoding has computed so far. There are N rows of words for B studies: a study's beams are adjacent."""

    image: list[list[KeysValues]]  # by decoder layer and level, B rows: projected once, shared by the beams
    image_mask: Tensor  # [B, 1, 1, cells]
    memory: Tensor  # [N, slots, width]
    words: Sequence[KeysValues | None]  # by decoder layer, N rows, filled up to `position`
    position: int = 0
    prompt: Tensor | None = None  # [N, 1, width]: added to every word

    def with_rows(self, rows: Tensor) -> "DecoderState":
        words = [None if past is None else past.rows(rows) for past in self.words]
        prompt = None if self.prompt is None else self.prompt[rows]
        return replace(self, memory=self.memory[rows], words=words, prompt=prompt)

    def with_studies(self, studies: Tensor) -> "DecoderState":
        image = [[level.rows(studies) for level in layer] for layer in self.image]
        return replace(self, image=image, image_mask=self.image_mask[studies])


def feed_forward(config: CedtConfig) -> nn.Module:
    return nn.Sequential(
        nn.Linear(config.width, config.feed_forward),
        nn.ReLU(),
        Dropout(config.dropout),
        nn.Linear(config.feed_forward, config.width),
    )


def sinusoids(start: int, length: int, width: int, device: torch.device) -> Tensor:
    rates = torch.exp(torch.arange(0, width, 2, device=device) * (-math.log(10_000) / width))
    angles = torch.arange(start, start + length, device=device).unsqueeze(1) * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


class Standardise(nn.Module):
    """Centres and scales each channel of the image features. Until it is fitted, it changes nothing."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Each batch is [cells, width]. A floor under the spread keeps a channel that rarely fires from blowing up."""
        sums = [torch.stack([(cells.cpu().double() ** power).sum(dim=0) for power in (0, 1, 2)]) for cells in batches]
        count, total, squares = torch.stack(sums).sum(dim=0)
        deviation = (squares / count - (total / count) ** 2).clamp_min(1e-12).sqrt()
        self.mean.copy_(total / count)
        self.spread.copy_(deviation + 0.1 * deviation.mean())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.spread)


class EncoderLayer(nn.Module):
    def __init__(self, config: CedtConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = Attention(config.width, config.heads, config.attention_dropout)
        self.feed_forward_norm = nn.LayerNorm(config.width)
        self.feed_forward = feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        x = x + self.dropout(self.attention(normed, self.attention.project(normed), mask))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class CrossAttention(nn.Module):
    """Parallel attention to the encoder's levels, summed with α, β and γ."""

    weights: Tensor

    def __init__(self, config: CedtConfig, levels: int) -> None:
        super().__init__()
        count = 1 if config.share_level_attention else levels
        attentions = [Attention(config.width, config.heads, config.attention_dropout) for _ in range(count)]
        self.attentions = nn.ModuleList(attentions)
        self.by_level = attentions * levels if config.share_level_attention else attentions
        fixed_weights = config.level_weights if config.levels == "all" else [1.0]
        if fixed_weights is None:
            self.weights = nn.Parameter(torch.full((levels,), 1 / levels))
        else:
            self.register_buffer("weights", torch.tensor(fixed_weights, dtype=torch.float))

    def project(self, levels: list[Tensor]) -> list[KeysValues]:
        return [attention.project(level).by_head() for attention, level in zip(self.by_level, levels, strict=True)]

    def forward(self, x: Tensor, image: list[KeysValues], mask: Tensor) -> Tensor:
        queries = x.reshape(len(mask), -1, x.shape[2])  # a study's beams become one sequence of queries
        attended = [attention(queries, level, mask) for attention, level in zip(self.by_level, image, strict=True)]
        return (torch.stack(attended) * self.weights.view(-1, 1, 1, 1)).sum(dim=0).view_as(x)


class DecoderLayer(nn.Module):
    NORMS = 3

    def __init__(self, config: CedtConfig, cross_attention: CrossAttention) -> None:
        super().__init__()
        self.norms = nn.ModuleList(ConditionalLayerNorm(config.width) for _ in range(self.NORMS))
        self.self_attention = Attention(config.width, config.heads, config.attention_dropout)
        self.cross_attention = cross_attention
        self.feed_forward = feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        corrections: list[tuple[Tensor, Tensor]],
        past: KeysValues | None,
        position: int,
        image: list[KeysValues],
        image_mask: Tensor,
    ) -> tuple[Tensor, KeysValues]:
        normed = self.norms[0](x, corrections[0])
        seen = words = self.self_attention.project(normed)
        if past is not None:
            words = past.with_word(words, position)
            seen = words.first(position + 1)
        x = x + self.dropout(self.self_attention(normed, seen, causal=past is None))
        x = x + self.dropout(self.cross_attention(self.norms[1](x, corrections[1]), image, image_mask))
        return x + self.dropout(self.feed_forward(self.norms[2](x, corrections[2]))), words


class Cedt(nn.Module):
    def __init__(self, config: CedtConfig, feature_width: int, vocabulary_size: int, prompt_size: int = 0) -> None:
        super().__init__()
        self.levels = config.layers if config.levels == "all" else 1
        self.standardise = Standardise(feature_width)
        self.embed_features = nn.Sequential(
            nn.Linear(feature_width, config.width), nn.ReLU(), Dropout(config.feature_dropout)
        )
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.layers))
        self.encoder_norm = nn.LayerNorm(config.width)
        self.embed_words = nn.Embedding(vocabulary_size, config.width)
        self.dropout = Dropout(config.dropout)
        self.memory = RelationalMemory(config.width, config.memory_slots, config.heads, config.attention_dropout)
        self.corrections = NormCorrections(config.width, config.memory_slots, DecoderLayer.NORMS * config.layers)
        self.cross_attentions = [CrossAttention(config, self.levels) for _ in range(config.layers)]
        self.decoder = nn.ModuleList(DecoderLayer(config, cross) for cross in self.cross_attentions)
        self.decoder_norm = nn.LayerNorm(config.width)
        self.logits = nn.Linear(config.width, vocabulary_size)
        if prompt_size:
            self.embed_findings = nn.Linear(prompt_size, config.width, bias=False)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.xavier_uniform_(module.weight)

    def forward(self, features: Tensor, mask: Tensor, tokens: Tensor, prompt: Tensor | None = None) -> Tensor:
        """Returns logits [B, T, vocabulary] for the word after each of `tokens` [B, T]."""
        return self.decode(tokens, self.encode(features, mask, prompt))[0]

    def encode(self, features: Tensor, mask: Tensor, prompt: Tensor | None = None) -> DecoderState:
        """`features` is [B, cells, feature width]. `mask` [B, cells] is false for the cells of a missing view.

        `prompt` [B, prompt size] is 1 for each thing that the text should say.
        """
        state = self.first_state(self.encoder_levels(features, mask), mask)
        return state if prompt is None else self.prompted(state, prompt)

    def prompted(self, state: DecoderState, prompt: Tensor) -> DecoderState:
        """A new state with a row of words for each row of `prompt`. A study may have several, which are adjacent."""
        memory = self.memory.initial.expand(len(prompt), -1, -1)
        return replace(state, memory=memory, prompt=PROMPT_SCALE * self.embed_findings(prompt.float().unsqueeze(1)))

    def encoder_levels(self, features: Tensor, mask: Tensor) -> list[Tensor]:
        x = self.embed_features(self.standardise(features))
        outputs = []
        for layer in self.encoder:
            x = layer(x, mask[:, None, None, :])
            outputs.append(x)
        return [self.encoder_norm(output) for output in outputs[-self.levels :]]

    def first_state(self, levels: list[Tensor], mask: Tensor) -> DecoderState:
        return DecoderState(
            image=[cross.project(levels) for cross in self.cross_attentions],
            image_mask=mask[:, None, None, :],
            memory=self.memory.initial.expand(len(mask), -1, -1),
            words=[None] * len(self.decoder),
        )

    def decode(self, tokens: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
        """`tokens` is [N, T]: any number of words from a new state, then one at a time. It changes `state`."""
        length, width = tokens.shape[1], self.embed_words.embedding_dim
        x = self.embed_words(tokens) * math.sqrt(width) + sinusoids(state.position, length, width, tokens.device)
        x = self.dropout(x if state.prompt is None else x + state.prompt)
        with torch.autocast(x.device.type, enabled=False):  # many small products, which bfloat16 slows down
            memories = self.memory(x, state.memory)
        corrections = self.corrections(memories)
        words = []
        for index, layer in enumerate(self.decoder):
            deltas = corrections[index * DecoderLayer.NORMS : (index + 1) * DecoderLayer.NORMS]
            x, cached = layer(x, deltas, state.words[index], state.position, state.image[index], state.image_mask)
            words.append(cached)
        advanced = replace(state, memory=memories[:, -1], words=words, position=state.position + length)
        return self.logits(self.decoder_norm(x)), advanced

    def level_weights(self) -> list[list[float]] | None:
        """Returns α, β and γ of each decoder layer, or None for a last-level decoder."""
        return [cross.weights.tolist() for cross in self.cross_attentions] if self.levels > 1 else None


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

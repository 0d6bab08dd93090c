"""R2Gen's relational memory and memory-driven conditional layer norm (Chen et al., 2020).

The memory depends on the words alone, not on the decoder's layers. So it runs first, and the corrections of all
the decoder's norms come from two batched products.

Training uses `run_memory`, whose gradient is written out. Autograd takes 75 operations for each word, most of them to
add up the weights' gradients. Here a word takes 32: only what depends on the word before is in the loops, and each
weight's gradient is one product over all words. `RelationalMemory.word_by_word` is the definition, and a test holds
the two equal.

There are T words, N reports, S slots and H heads. The rows of a memory are its S × N slots, slot by slot.
"""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.layers import Attention

Tensors = dict[str, Tensor]


class RelationalMemory(nn.Module):
    initial: Tensor

    def __init__(self, width: int, slots: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads, dropout)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.word_gates = nn.Linear(width, 2 * width)
        self.memory_gates = nn.Linear(width, 2 * width)
        self.register_buffer("initial", torch.eye(slots, width), persistent=False)

    def forward(self, words: Tensor, memory: Tensor) -> Tensor:
        """Returns the memory [N, T, slots, width] after each of `words` [N, T, width], from [N, slots, width]."""
        # The explicit gradient writes into strided views, which has not been tried on Apple's GPU.
        if torch.is_grad_enabled() and not words.is_mps:
            return self.for_training(words, memory)
        return self.word_by_word(words, memory)

    def word_by_word(self, words: Tensor, memory: Tensor) -> Tensor:
        states = []
        for word, word_gates in zip(words.split(1, dim=1), self.word_gates(words).split(1, dim=1), strict=True):
            memory = self.next_memory(memory, word, word_gates)
            states.append(memory)
        return torch.stack(states, dim=1)

    def next_memory(self, memory: Tensor, word: Tensor, word_gates: Tensor) -> Tensor:
        proposal = memory + self.attention(memory, self.attention.project(torch.cat([memory, word], dim=1)))
        proposal = proposal + self.mlp(proposal)
        input_gate, forget_gate = (word_gates + self.memory_gates(memory.tanh())).sigmoid().chunk(2, dim=2)
        return forget_gate * memory + input_gate * proposal.tanh()

    def for_training(self, words: Tensor, memory: Tensor) -> Tensor:
        """Computes the same as `word_by_word`, with a gradient that takes about half the operations."""
        reports, slots, width = memory.shape
        attention = self.attention
        words = words.transpose(0, 1)

        def by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            parts = (query * (width // attention.heads) ** -0.5, key, value)
            return torch.stack([part.unflatten(0, (attention.heads, -1)) for part in parts], dim=1).flatten(0, 2)

        project = by_head(attention.query.weight, attention.key.weight, attention.value.weight)
        bias = by_head(attention.query.bias, attention.key.bias, attention.value.bias)
        kept = words.new_ones(len(words), reports * attention.heads, slots, slots + 1)
        hidden, mlp = (layer for layer in self.mlp if isinstance(layer, nn.Linear))
        return run_memory(
            first=memory.transpose(0, 1),
            project=project.T,
            project_bias=bias,
            projected_words=F.linear(words, project, bias),
            kept=F.dropout(kept, attention.dropout, self.training),
            out=attention.out.weight.T,
            out_bias=attention.out.bias,
            hidden=hidden.weight.T,
            hidden_bias=hidden.bias,
            mlp=mlp.weight.T,
            mlp_bias=mlp.bias,
            gate=self.memory_gates.weight.T,
            word_gates=F.linear(words, self.word_gates.weight, self.word_gates.bias + self.memory_gates.bias),
        ).permute(2, 0, 1, 3)


class NormCorrections(nn.Module):
    """Two two-layer MLPs of the flattened memory for each norm: one gives Δγ, the other Δβ."""

    def __init__(self, width: int, slots: int, norms: int) -> None:
        super().__init__()
        mlps = 2 * norms
        self.hidden_weight = nn.Parameter(torch.empty(mlps, width, slots * width))
        self.hidden_bias = nn.Parameter(torch.zeros(mlps, width))
        self.out_weight = nn.Parameter(torch.empty(mlps, width, width))
        self.out_bias = nn.Parameter(torch.zeros(mlps, 1, width))
        for hidden, out in zip(self.hidden_weight.data, self.out_weight.data, strict=True):
            nn.init.xavier_uniform_(hidden)
            nn.init.xavier_uniform_(out, gain=0.1)  # the norms start close to plain ones, which trains faster

    def forward(self, memories: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Maps [N, T, slots, width] to a (Δγ, Δβ) for each norm, both [N, T, width]."""
        rows, length, _, width = memories.shape
        flat = memories.reshape(rows * length, -1)
        hidden = F.linear(flat, self.hidden_weight.flatten(0, 1), self.hidden_bias.flatten()).relu()
        deltas = torch.baddbmm(self.out_bias, hidden.unflatten(1, (-1, width)).transpose(0, 1), self.out_weight)
        each = deltas.unflatten(1, (rows, length)).unbind()
        return list(zip(each[0::2], each[1::2], strict=True))


class ConditionalLayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, correction: tuple[Tensor, Tensor]) -> Tensor:
        delta_gamma, delta_beta = correction
        return torch.addcmul(self.beta + delta_beta, self.gamma + delta_gamma, F.layer_norm(x, x.shape[-1:]))


def run_memory(**inputs: Tensor) -> Tensor:
    """Returns the memory after each word, [T, S, N, width]. Weights are [in, out], and the inputs are:

    - `first` [S, N, width]: the memory before the first word;
    - `project`, `project_bias`: to queries, keys and values, head by head, with the queries scaled;
    - `projected_words` [T, N, 3 × width]: the words by the same projection;
    - `kept` [T, N × H, S, S + 1]: what dropout multiplies the attention by;
    - `out`, `hidden` and `mlp`, each with its `_bias`: the attention's last layer, and the MLP's two;
    - `gate`, and `word_gates` [T, N, 2 × width]: the memory's part of the gates, and the words' with both biases.
    """
    return _Recurrence.apply(tuple(inputs), *inputs.values())


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, names: tuple[str, ...], *values: Tensor) -> Tensor:
        inputs = dict(zip(names, values, strict=True))
        trace = _forward(inputs)
        context.inputs, context.saved = names, (*names, *trace)
        context.save_for_backward(*values, *trace.values())
        return trace["memory"][1:].unflatten(1, inputs["first"].shape[:2])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients = _backward(dict(zip(context.saved, context.saved_tensors, strict=True)) | {"gradient": gradient})
        return None, *map(gradients.get, context.inputs)


def _forward(inputs: Tensors) -> Tensors:
    """Returns every word's intermediate values."""
    given = SimpleNamespace(**inputs)
    slots, reports, width = given.first.shape
    words = len(given.kept)
    rows = slots * reports
    memory = given.first.flatten(0, 1).repeat(words + 1, 1, 1)
    projected = torch.cat([given.project_bias.expand(words, rows, -1), given.projected_words], dim=1)
    trace = {"proposal": given.out_bias.repeat(words, rows, 1), "gates": given.word_gates.repeat(1, slots, 1)}
    layers = ("attended", "first_layer", "second_layer", "candidate", "squashed")
    trace.update(zip(layers, memory.new_empty(len(layers), words, rows, width), strict=True))
    trace["attention"], trace["dropped"] = memory.new_empty(2, *given.kept.shape)
    queries, keys, values = _queries_keys_values(projected, given.kept)
    for word in _by_word(
        **trace,
        before=memory[:-1],
        after=memory[1:],
        projected=projected[:, :rows],
        queries=queries,
        keys=keys.mT,
        values=values,
        kept=given.kept,
        heads=_by_head(trace["attended"], slots, given.kept),
        input_gate=trace["gates"][..., :width],
        forget_gate=trace["gates"][..., width:],
    ):
        word.projected.addmm_(word.before, given.project)
        torch.softmax(torch.bmm(word.queries, word.keys), dim=2, out=word.attention)
        torch.bmm(torch.mul(word.attention, word.kept, out=word.dropped), word.values, out=word.heads)
        word.proposal.addmm_(word.attended, given.out).add_(word.before)
        torch.addmm(given.hidden_bias, word.proposal, given.hidden, out=word.first_layer).relu_()
        torch.addmm(given.mlp_bias, word.first_layer, given.mlp, out=word.second_layer).relu_()
        torch.add(word.proposal, word.second_layer, out=word.candidate).tanh_()
        word.gates.addmm_(torch.tanh(word.before, out=word.squashed), given.gate).sigmoid_()
        torch.mul(word.forget_gate, word.before, out=word.after).addcmul_(word.input_gate, word.candidate)
    return trace | {"memory": memory, "projected": projected}


def _backward(saved: Tensors) -> Tensors:
    """Returns the inputs' gradients. A name with `d_` is the gradient at that value, before any activation."""
    known = SimpleNamespace(**saved)
    slots, reports, _ = known.first.shape
    before = known.memory[:-1]
    rows = slots * reports
    input_gate, forget_gate = known.gates.chunk(2, dim=2)
    to_candidate = input_gate * (1 - known.candidate**2)
    slopes = torch.stack(  # of the next memory, element by element
        [
            known.candidate * input_gate * (1 - input_gate),
            before * forget_gate * (1 - forget_gate),
            to_candidate * (known.second_layer > 0),
            to_candidate,
            forget_gate,
        ],
        dim=2,
    )
    queries, keys, values = _queries_keys_values(known.projected, known.kept)
    mean_value = known.dropped @ values
    through_softmax = (  # [T, S, N × H, S + 1, size]: each score's gradient is a product with the attended value's
        known.dropped.unsqueeze(4) * values.unsqueeze(2) - known.attention.unsqueeze(4) * mean_value.unsqueeze(3)
    ).transpose(1, 2)

    d_slopes, d_projected = torch.zeros_like(slopes), torch.zeros_like(known.projected)
    d_gates = d_slopes[:, :, :2].flatten(2)
    d_second_layer, d_proposal, d_before = d_slopes[:, :, 2:].unbind(2)
    from_decoder = known.gradient.flatten(1, 2)
    d_before[1:] = from_decoder[:-1]
    d_first_layer, d_attended = before.new_empty(2, *before.shape)
    d_scores = before.new_empty(through_softmax.shape[:4])
    d_queries, d_keys, d_values = _queries_keys_values(d_projected, known.kept)
    mlp, hidden, out, project, gate = (saved[name].T for name in ("mlp", "hidden", "out", "project", "gate"))
    words = _by_word(
        slopes=slopes,
        active=known.first_layer > 0,
        through_softmax=through_softmax.flatten(1, 2),
        through_squashing=1 - known.squashed**2,
        queries=queries,
        keys=keys,
        dropped=known.dropped.mT,
        d_before=d_before,
        d_after=[*d_before[1:].unsqueeze(2), from_decoder[-1].unsqueeze(1)],
        d_slopes=d_slopes,
        d_gates=d_gates,
        d_second_layer=d_second_layer,
        d_first_layer=d_first_layer,
        d_proposal=d_proposal,
        d_attended=d_attended,
        d_heads=_by_head(d_attended, slots, known.kept),
        d_head_columns=d_attended.view(len(before), -1, values.shape[3], 1),
        d_score_columns=d_scores.flatten(1, 2).unsqueeze(3),
        d_scores=d_scores.transpose(1, 2),
        d_queries=d_queries,
        d_keys=d_keys,
        d_values=d_values,
        d_projected=d_projected[:, :rows],
    )
    for word in reversed(list(words)):
        word.d_slopes.addcmul_(word.d_after, word.slopes)
        torch.mm(word.d_second_layer, mlp, out=word.d_first_layer).mul_(word.active)
        torch.mm(word.d_proposal.addmm_(word.d_first_layer, hidden), out, out=word.d_attended)
        torch.bmm(word.dropped, word.d_heads, out=word.d_values)
        torch.bmm(word.through_softmax, word.d_head_columns, out=word.d_score_columns)
        torch.bmm(word.d_scores, word.keys, out=word.d_queries)
        torch.bmm(word.d_scores.mT, word.queries, out=word.d_keys)
        word.d_before.addmm_(word.d_projected, project).add_(word.d_proposal)
        word.d_before.addcmul_(word.d_gates @ gate, word.through_squashing)

    gradients = {
        "first": d_before[0].unflatten(0, (slots, reports)),
        "projected_words": d_projected[:, rows:],
        "word_gates": d_gates.unflatten(1, (slots, reports)).sum(dim=1),
    }
    for name, x, d_y in [
        ("project", before, d_projected[:, :rows]),
        ("out", known.attended, d_proposal),
        ("hidden", known.proposal, d_first_layer),
        ("mlp", known.first_layer, d_second_layer),
        ("gate", known.squashed, d_gates),
    ]:
        gradients[name] = (d_y.flatten(0, 1).T @ x.flatten(0, 1)).T  # in the layout of a Linear's weight
        if name != "gate":
            gradients[f"{name}_bias"] = d_y.sum(dim=(0, 1))
    return gradients


def _by_word(**tensors: Iterable[Tensor]) -> Iterator[SimpleNamespace]:
    """Yields each word's part of each [T, ...] tensor."""
    return (SimpleNamespace(**dict(zip(tensors, parts, strict=True))) for parts in zip(*tensors.values(), strict=True))


def _by_head(rows: Tensor, slots: int, kept: Tensor) -> Tensor:
    """Views [T, slots × N, H × size] as [T, N × H, slots, size]."""
    return rows.view(len(rows), slots, kept.shape[1], -1).transpose(1, 2)


def _queries_keys_values(projected: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The last slot is the word, which has a key and a value but no query."""
    queries, keys, values = _by_head(projected, kept.shape[3], kept).chunk(3, dim=3)
    return queries[:, :, :-1], keys, values

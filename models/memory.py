"""R2Gen's relational memory and memory-driven conditional layer norm (Chen et al., 2020).

The memory depends on the words alone, not on the decoder's layers. So it runs first, and the corrections of all
the decoder's norms come from two batched products.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.attention import Attention
from glve_cedt.models.memory_recurrence import run_memory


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

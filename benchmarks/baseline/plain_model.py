"""CEDT as it is usually written: attention spelled out, autograd, PyTorch's dropout, two MLPs for each norm."""

import copy

from torch import Tensor, nn

from glve_cedt.models.cedt import Cedt
from glve_cedt.models.layers import Attention, Dropout, KeysValues, unfused_attention
from glve_cedt.models.memory import NormCorrections


class PlainAttention(Attention):
    def forward(self, x: Tensor, source: KeysValues, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        attended = unfused_attention(self._split(self.query(x)), *source, mask, dropout, causal)
        return self.out(attended.transpose(1, 2).flatten(2))


class PlainCorrections(nn.Module):
    def __init__(self, batched: NormCorrections) -> None:
        super().__init__()
        self.mlps = nn.ModuleList(
            nn.Sequential(_linear(hidden, hidden_bias), nn.ReLU(), _linear(out.T, out_bias[0]))
            for hidden, hidden_bias, out, out_bias in zip(
                batched.hidden_weight, batched.hidden_bias, batched.out_weight, batched.out_bias, strict=True
            )
        )

    def forward(self, memories: Tensor) -> list[tuple[Tensor, Tensor]]:
        deltas = [mlp(memories.flatten(2)) for mlp in self.mlps]
        return list(zip(deltas[0::2], deltas[1::2], strict=True))


def plain_model(model: Cedt) -> Cedt:
    """Returns a plain copy of the model, with the same weights."""
    plain = copy.deepcopy(model)
    plain.memory.for_training = plain.memory.word_by_word
    plain.corrections = PlainCorrections(model.corrections)
    for module in plain.modules():
        if isinstance(module, Attention):
            module.__class__ = PlainAttention
        elif isinstance(module, Dropout):
            module.__class__ = nn.Dropout
    return plain


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(*reversed(weight.shape), device=weight.device, dtype=weight.dtype)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer

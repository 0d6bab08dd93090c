"""Drawing reports at random from the decoder. They show what is commonly written, and no study gets one."""

import torch
from torch import Tensor

from glve_cedt.models.beam_search import TOKENS_BETWEEN_CHECKS, rule_out
from glve_cedt.models.cedt import Cedt
from glve_cedt.models.tokens import END, PAD, START, UNKNOWN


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

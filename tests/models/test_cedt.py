import pytest
import torch
from baseline.plain_model import plain_model

from glve_cedt.models.layers import Dropout


def test_weights_0_0_1_are_a_last_level_decoder(cedt, studies):
    cross, plain = cedt(level_weights=(0, 0, 1)), cedt(seed=1, levels="last")
    weights = cross.state_dict()
    plain.load_state_dict(
        {
            name: value if name.endswith(".weights") else weights[name.replace("attentions.0", "attentions.2")]
            for name, value in plain.state_dict().items()
        }
    )
    inputs = (*studies(2), torch.randint(4, 12, (2, 6)))
    assert torch.allclose(cross(*inputs), plain(*inputs))
    assert not torch.allclose(cedt(level_weights=(0, 1, 0))(*inputs), plain(*inputs), atol=1e-3)


@pytest.mark.parametrize("level", range(3))
def test_the_decoder_reads_each_level_directly(cedt, studies, level):
    model = cedt(level_weights=[float(index == level) for index in range(3)])
    model(*studies(2), torch.randint(4, 12, (2, 6))).square().sum().backward()
    reached = [bool(layer.attention.value.weight.grad.any()) for layer in model.encoder]
    assert reached == [index <= level for index in range(3)]


@pytest.mark.parametrize("options", [{}, {"levels": "last"}, {"share_level_attention": True}])
def test_cached_decoding_equals_a_full_forward_pass(cedt, studies, options):
    model, (features, mask), tokens = cedt(**options), studies(3), torch.randint(4, 12, (3, 9))
    state, steps = model.encode(features, mask), []
    for word in tokens.split(1, dim=1):
        logits, state = model.decode(word, state)
        steps.append(logits)
    assert torch.allclose(torch.cat(steps, dim=1), model(features, mask, tokens))


def test_a_masked_view_is_as_good_as_absent(cedt, studies):
    model, (features, mask), tokens = cedt(), studies(2), torch.randint(4, 12, (2, 5))
    assert torch.allclose(model(features, mask, tokens)[1], model(features[1:, :5], mask[1:, :5], tokens[1:])[0])


def test_the_memory_follows_its_equations(cedt):
    memory, word = cedt().memory, torch.randn(1, 1, 16, dtype=torch.double)
    assert torch.equal(memory.initial, torch.eye(3, 16))
    start = memory.initial.unsqueeze(0)
    reference = torch.nn.MultiheadAttention(16, 2, batch_first=True).double()
    projections = (memory.attention.query, memory.attention.key, memory.attention.value)
    reference.in_proj_weight.data = torch.cat([layer.weight for layer in projections])
    reference.in_proj_bias.data = torch.cat([layer.bias for layer in projections])
    reference.out_proj = memory.attention.out
    both = torch.cat([start, word], dim=1)
    attended = start + reference(start, both, both)[0]
    gates = torch.sigmoid(memory.word_gates(word) + memory.memory_gates(torch.tanh(start)))
    expected = gates[..., 16:] * start + gates[..., :16] * torch.tanh(attended + memory.mlp(attended))
    assert torch.allclose(memory(word, start)[:, 0], expected)


def test_the_fused_and_batched_parts_equal_the_plain_ones(cedt, studies):
    model, inputs = cedt(), (*studies(3), torch.randint(4, 12, (3, 7)))
    assert torch.allclose(model(*inputs), plain_model(model)(*inputs))


def test_mixed_precision_stays_close(cedt, studies):
    model, (features, mask), tokens = cedt().float(), studies(3), torch.randint(4, 12, (3, 7))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(features.float(), mask, tokens)
    assert rounded.dtype == torch.bfloat16
    assert torch.allclose(rounded.float(), model(features.float(), mask, tokens), atol=0.15)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropout, ones = Dropout(rate), torch.ones(50_001, 4)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert torch.equal(dropout.eval()(ones), ones)

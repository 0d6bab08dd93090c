import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

from glve_cedt.models.memory import RelationalMemory

SMALL = st.integers(1, 4)


@given(SMALL, SMALL, SMALL, SMALL)
def test_the_written_out_gradient_is_autograds(reports, length, slots, heads):
    torch.manual_seed(0)
    memory = RelationalMemory(3 * heads, slots, heads, dropout=0).double()
    words, first = (torch.randn(reports, count, 3 * heads).double().requires_grad_() for count in (length, slots))
    downstream = torch.randn(reports, length, slots, 3 * heads)

    def results(run):
        states = run(words, first)
        return states, *torch.autograd.grad((states * downstream).sum(), [words, first, *memory.parameters()])

    torch.testing.assert_close(results(memory.for_training), results(memory.word_by_word))


def test_with_dropout_it_is_the_numerical_gradient():
    memory = RelationalMemory(4, 2, 2, dropout=0.4).double()
    names, words = [name for name, _ in memory.named_parameters()], torch.randn(2, 3, 4).double().requires_grad_()

    @torch.enable_grad()
    def run(words, *weights):
        torch.manual_seed(0)
        return functional_call(memory, dict(zip(names, weights, strict=True)), (words, memory.initial.expand(2, 2, 4)))

    dropped = run(words, *memory.parameters())
    assert torch.autograd.gradcheck(run, (words, *memory.parameters()), fast_mode=True)
    memory.eval()
    assert not torch.allclose(dropped, run(words, *memory.parameters()))

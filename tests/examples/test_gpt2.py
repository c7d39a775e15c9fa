import pytest

import gpt2
import nnlite
from nnlite.testing import assert_close

CONFIG = {
    "n_embd": 12,
    "n_head": 3,
    "n_layer": 2,
    "n_positions": 16,
    "vocab_size": 30,
    "layer_norm_epsilon": 1e-3,
}


@pytest.fixture
def published():
    """Random weights, named and laid out as in the published file."""
    return {
        f"transformer.{name}": nnlite.randn(x.shape[::-1] if ".c_" in name else x.shape) / 2
        for name, x in gpt2.GPT2(CONFIG).state_dict().items()
    } | {"transformer.h.0.attn.bias": nnlite.ones(1, 1, 16, 16)}


def test_logits_are_those_of_pytorchs_own_layers(published):
    torch = pytest.importorskip("torch")
    weights = {
        k.removeprefix("transformer."): torch.tensor(x.numpy()) for k, x in published.items()
    }
    tokens = nnlite.randint(30, (2, 9))
    x = weights["wte.weight"][tokens.numpy()] + weights["wpe.weight"][:9]
    names = {
        "self_attn.in_proj_": "attn.c_attn",
        "self_attn.out_proj.": "attn.c_proj",
        "linear1.": "mlp.c_fc",
        "linear2.": "mlp.c_proj",
        "norm1.": "ln_1",
        "norm2.": "ln_2",
    }
    for i in range(2):
        layer = torch.nn.TransformerEncoderLayer(
            12, 3, 48, 0, torch.nn.GELU("tanh"), 1e-3, batch_first=True, norm_first=True
        )
        layer.load_state_dict(
            {
                new + kind: weights[f"h.{i}.{old}.{kind}"].t()
                for new, old in names.items()
                for kind in ("weight", "bias")
            }
        )
        x = layer(x, torch.ones(9, 9).triu(1).bool())
    x = torch.layer_norm(x, [12], weights["ln_f.weight"], weights["ln_f.bias"], 1e-3)
    logits, _ = gpt2.GPT2(CONFIG).load_published(published)(tokens)
    assert_close(logits, (x @ weights["wte.weight"].T).detach().numpy(), rtol=0, atol=1e-4)


def test_the_cache_changes_no_logit(published):
    model, tokens = gpt2.GPT2(CONFIG).load_published(published), nnlite.randint(30, (2, 9))
    cache, pieces = None, []
    for piece in tokens.split([4, 1, 3, 1], 1):
        logits, cache = model(piece, cache)
        pieces.append(logits)
    assert_close(nnlite.cat(pieces, 1), model(tokens)[0], rtol=0, atol=1e-4)


def test_generation_takes_the_likeliest_token_until_the_positions_run_out(published):
    model = gpt2.GPT2(CONFIG).load_published(published)
    tokens = [1, 2, 3, *gpt2.generate(model, [1, 2, 3], 100)]
    assert len(tokens) == 17
    assert model(nnlite.tensor([tokens[:-1]]))[0][0, 2:].argmax(1).tolist() == tokens[3:]
    assert list(gpt2.generate(model, [1, 2, 3], 100, temperature=5.0)) != tokens[3:]

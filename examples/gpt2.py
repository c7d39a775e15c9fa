"""Continue a text with a published GPT-2 (Radford et al., 2019), using a key-value cache.

    python examples/gpt2.py "The best way to learn is"

The weights are DistilGPT2's (Hugging Face; Apache-2.0), and the first run downloads 353 MB. They
learnt from the web, and repeat its errors. It needs the `examples` extra.
"""

import argparse
import json
import math
from pathlib import Path

import nnlite
import nnlite.nn.functional as F
from nnlite import nn


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, past):
        """`past` is the keys and values of the earlier tokens, or None. It comes back longer."""
        q, k, v = self.c_attn(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        seen = None
        if past is not None:
            k, v = nnlite.cat([past[0], k], 2), nnlite.cat([past[1], v], 2)
            # The new tokens are the last ones, so each sees the whole past as well.
            seen = x.new_ones(q.shape[2], k.shape[2]).tril(past[0].shape[2]).bool()
        mixed = F.scaled_dot_product_attention(q, k, v, seen, is_causal=past is None)
        return self.c_proj(mixed.transpose(1, 2).flatten(2)), (k, v)


class Block(nn.Module):
    def __init__(self, width, heads, eps):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width, eps), Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x, past):
        attended, present = self.attn(self.ln_1(x), past)
        x = x + attended
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")), present


class GPT2(nn.Module):
    """The parts have the published names. `config` is the published config.json."""

    def __init__(self, config):
        super().__init__()
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(
            Block(width, config["n_head"], eps) for _ in range(config["n_layer"])
        )
        self.ln_f = nn.LayerNorm(width, eps)

    def forward(self, tokens, cache=None):
        """The scores for what follows each token, and the cache to pass along with later tokens."""
        start = cache[0][0].shape[2] if cache else 0
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        cache = list(cache or [None] * len(self.h))
        for i, block in enumerate(self.h):
            x, cache[i] = block(x, cache[i])
        return F.linear(self.ln_f(x), self.wte.weight), cache

    def load_published(self, weights):
        """The files hold dense layers as (in, out), and also masks and a tied output layer."""
        weights = {name.removeprefix("transformer."): x for name, x in weights.items()}
        dense = {f"{name}.weight" for name, m in self.named_modules() if isinstance(m, nn.Linear)}
        self.load_state_dict(
            {
                name: weights[name].T if name in dense else weights[name]
                for name in self.state_dict()
            }
        )
        return self.eval()


@nnlite.no_grad()
def generate(model, prompt, count, temperature=0.0, top_k=40):
    """Yield up to `count` tokens. After the prompt, each step computes only the newest one."""
    tokens, cache = nnlite.tensor([prompt]), None
    for _ in range(min(count, model.wpe.num_embeddings - len(prompt) + 1)):
        scores, cache = model(tokens, cache)
        best, choices = scores[0, -1].topk(min(top_k, scores.shape[-1]))
        pick = nnlite.multinomial((best / temperature).softmax(0), 1).item() if temperature else 0
        tokens = choices[pick].reshape(1, 1)
        yield tokens.item()


def pretrained(repository):
    """The model, its tokenizer and its config, from Hugging Face or from its cache."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    if (config.get("model_type"), config.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError(f"{repository} is not a GPT-2")
    model = GPT2(config).load_published(
        nnlite.load(hf_hub_download(repository, "model.safetensors"))
    )
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    # Version 1 wants this step. `transformers` holds many environments to an older one.
    return model, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer, config


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to learn is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on Hugging Face")
    parser.add_argument("--tokens", type=int, default=40, help="the most to write")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if not 0 <= args.temperature < math.inf:
        parser.error(f"got --temperature {args.temperature}, expected 0 or more")
    try:
        model, tokenizer, config = pretrained(args.model)
    except ImportError as error:
        parser.exit(1, f"{error}: pip install huggingface_hub tokenizers\n")
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    tokens = list(tokenizer.encode(args.prompt).ids) or [config["bos_token_id"]]
    if len(tokens) > config["n_positions"]:
        parser.error(f"got {len(tokens)} tokens, expected at most {config['n_positions']}")
    nnlite.manual_seed(args.seed)
    for token in generate(model, tokens.copy(), args.tokens, args.temperature):
        if token == config["eos_token_id"]:
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()

"""Ordinary models, written as people write them: with their own forward passes and many small ops.

Each takes `nnlite.nn` or `torch.nn`, and its sizes as options.
"""

# mypy: disable-error-code="name-defined, misc"

import math
import sys
from types import ModuleType
from typing import Any

import numpy as np


def library(nn: ModuleType) -> Any:
    """nnlite or torch, whichever `nn` belongs to."""
    return sys.modules[nn.__name__.partition(".")[0]]


def _gpt_block(nn: ModuleType, width: int, heads: int, length: int, by_hand: bool) -> Any:
    lib, F = library(nn), nn.functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.register_buffer("mask", lib.tril(lib.ones(length, length)), persistent=False)

        def forward(self, x: Any, past: Any = None) -> Any:
            batch, count, _ = x.shape
            q, k, v = (
                part.view(batch, count, heads, -1).transpose(1, 2)
                for part in self.qkv(self.norm1(x)).split(width, dim=2)
            )
            if past is not None:
                k, v = lib.cat([past[0], k], dim=2), lib.cat([past[1], v], dim=2)
            if by_hand:
                scores = q @ k.transpose(-2, -1) * (1 / math.sqrt(k.size(-1)))
                y = F.softmax(scores.masked_fill(self.mask == 0, -math.inf), dim=-1) @ v
            else:
                y = F.scaled_dot_product_attention(q, k, v, is_causal=past is None)
            x = x + self.out(y.transpose(1, 2).contiguous().view(batch, count, width))
            h = self.up(self.norm2(x))
            if by_hand:
                h = 0.5 * h * (1 + lib.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
            else:
                h = F.gelu(h)
            return x + self.down(h)

    return Block()


def gpt(
    nn: ModuleType,
    words: int = 1000,
    width: int = 256,
    heads: int = 8,
    blocks: int = 4,
    length: int = 128,
    by_hand: bool = False,
) -> Any:
    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
            self.blocks = nn.ModuleList(
                [_gpt_block(nn, width, heads, length, by_hand) for _ in range(blocks)]
            )
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)

        def forward(self, tokens: Any) -> Any:
            x = self.words(tokens) + self.places(
                library(nn).arange(tokens.size(1), device=tokens.device)
            )
            for block in self.blocks:
                x = block(x)
            return self.head(self.norm(x)).view(-1, words)

    return GPT()


def decode(
    nn: ModuleType,
    words: int = 16_000,
    width: int = 384,
    heads: int = 6,
    blocks: int = 6,
    cached: int = 128,
) -> Any:
    lib = library(nn)

    class Decoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.gpt = gpt(nn, words, width, heads, blocks, cached + 1)
            self.register_buffer("cache", lib.randn(blocks, 2, 1, heads, cached, width // heads))

        def forward(self, token: Any) -> Any:
            """Draws the next token, and returns the scores that it was drawn from."""
            x = self.gpt.words(token) + self.gpt.places.weight[cached]
            for block, past in zip(self.gpt.blocks, self.cache, strict=True):
                x = block(x, past)
            logits = self.gpt.head(self.gpt.norm(x[:, -1])) / 0.8
            kept = logits.masked_fill(logits < lib.topk(logits, 50).values[:, [-1]], -math.inf)
            lib.multinomial(nn.functional.softmax(kept, dim=-1), 1).item()
            return logits

    return Decoder()


def llama(
    nn: ModuleType,
    words: int = 4096,
    width: int = 288,
    heads: int = 6,
    blocks: int = 4,
    length: int = 256,
) -> Any:
    lib, F, size, hidden = library(nn), nn.functional, width // heads, 8 * width // 3

    class RMSNorm(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(lib.ones(width))

        def forward(self, x: Any) -> Any:
            return x * lib.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight

    def rotated(x: Any, cos: Any, sin: Any) -> Any:
        return x * cos + lib.cat([-x[..., size // 2 :], x[..., : size // 2]], dim=-1) * sin

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = RMSNorm(), RMSNorm()
            self.q, self.k, self.v, self.out = (nn.Linear(width, width, False) for _ in range(4))
            self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)
            self.down = nn.Linear(hidden, width, False)

        def forward(self, x: Any, cos: Any, sin: Any) -> Any:
            h = self.norm1(x)
            q, k, v = (
                layer(h).view(*x.shape[:2], heads, size).transpose(1, 2)
                for layer in (self.q, self.k, self.v)
            )
            q, k = rotated(q, cos, sin), rotated(k, cos, sin)
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(y.transpose(1, 2).reshape(x.shape))
            h = self.norm2(x)
            return x + self.down(F.silu(self.gate(h)) * self.up(h))

    class Llama(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words = nn.Embedding(words, width)
            self.blocks = nn.ModuleList([Block() for _ in range(blocks)])
            self.norm, self.head = RMSNorm(), nn.Linear(width, words, bias=False)
            rates = 10_000 ** (-lib.arange(0, size, 2).float() / size)
            angles = lib.outer(lib.arange(length).float(), rates).repeat(1, 2)
            self.register_buffer("cos", angles.cos())
            self.register_buffer("sin", angles.sin())

        def forward(self, tokens: Any) -> Any:
            x = self.words(tokens)
            for block in self.blocks:
                x = block(x, self.cos, self.sin)
            return self.head(self.norm(x)).view(-1, words)

    return Llama()


def _normed(nn: ModuleType, inputs: int, outputs: int, size: int, **options: int) -> Any:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def unet(nn: ModuleType, width: int = 32, classes: int = 8) -> Any:
    lib, F = library(nn), nn.functional

    def level(inputs: int, outputs: int) -> Any:
        return nn.Sequential(
            _normed(nn, inputs, outputs, 3), nn.ReLU(), _normed(nn, outputs, outputs, 3), nn.ReLU()
        )

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.down = nn.ModuleList([level(3, width), level(width, 2 * width)])
            self.bottom = level(2 * width, 4 * width)
            self.up = nn.ModuleList([level(6 * width, 2 * width), level(3 * width, width)])
            self.head = nn.Conv2d(width, classes, 1)

        def forward(self, x: Any) -> Any:
            skips = []
            for layers in self.down:
                skips.append(layers(x))
                x = F.max_pool2d(skips[-1], 2)
            x = self.bottom(x)
            for layers in self.up:
                x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)
                x = layers(lib.cat([skips.pop(), x], dim=1))
            return self.head(x)

    return UNet()


def mobile(nn: ModuleType, width: int = 32, blocks: int = 4, classes: int = 10) -> Any:
    wide = 6 * width

    class InvertedResidual(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.expand = nn.Sequential(
                *(_normed(nn, width, wide, 1), nn.SiLU()),
                *(_normed(nn, wide, wide, 3, groups=wide), nn.SiLU()),
            )
            self.excite = nn.Sequential(
                *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, width // 4, 1), nn.SiLU()),
                *(nn.Conv2d(width // 4, wide, 1), nn.Sigmoid()),
            )
            self.project = _normed(nn, wide, width, 1)

        def forward(self, x: Any) -> Any:
            h = self.expand(x)
            return x + self.project(h * self.excite(h))

    return nn.Sequential(
        *(_normed(nn, 3, width, 3, stride=2), nn.SiLU()),
        *(InvertedResidual() for _ in range(blocks)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)),
    )


def vae(nn: ModuleType, pixels: int = 784, hidden: int = 400, code: int = 20) -> Any:
    lib, F = library(nn), nn.functional

    class Noise(nn.Module):
        def forward(self, mean: Any, spread: Any) -> Any:
            return mean + spread * (lib.randn_like(spread) if self.training else 0.5)

    class VAE(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encode, self.noise = nn.Linear(pixels, hidden), Noise()
            self.mean, self.log_variance = nn.Linear(hidden, code), nn.Linear(hidden, code)
            self.decode = nn.Sequential(
                nn.Linear(code, hidden), nn.ReLU(), nn.Linear(hidden, pixels), nn.Sigmoid()
            )

        def forward(self, x: Any) -> Any:
            h = F.relu(self.encode(x))
            mean, log_variance = self.mean(h), self.log_variance(h)
            drawn = self.decode(self.noise(mean, lib.exp(0.5 * log_variance)))
            divergence = -0.5 * lib.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
            return F.binary_cross_entropy(drawn, x, reduction="sum") + divergence

    return VAE()


def pinn(nn: ModuleType, width: int = 64, depth: int = 3) -> Any:
    lib = library(nn)

    def slope(y: Any, x: Any) -> Any:
        return lib.autograd.grad(y, x, lib.ones_like(y), create_graph=True)[0]

    class Burgers(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            sizes = [2] + [width] * (depth - 1)
            hidden = [layer for size in sizes for layer in (nn.Linear(size, width), nn.Tanh())]
            self.net = nn.Sequential(*hidden, nn.Linear(width, 1))

        def forward(self, points: Any) -> Any:
            """How far the net is from solving Burgers' equation at each place and time."""
            x, t = (points[:, i : i + 1].clone().requires_grad_() for i in range(2))
            u = self.net(lib.cat([x, t], dim=1))
            u_x = slope(u, x)
            return slope(u, t) + u * u_x - 0.01 / math.pi * slope(u_x, x)

    return Burgers()


def cell_loop(nn: ModuleType, inputs: int = 32, width: int = 64, classes: int = 10) -> Any:
    lib = library(nn)

    class Loop(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.read, self.recall = nn.Linear(inputs, 4 * width), nn.Linear(width, 4 * width)
            self.head = nn.Linear(width, classes)

        def forward(self, x: Any) -> Any:
            h = c = lib.zeros(x.size(0), width, device=x.device)
            for t in range(x.size(1)):
                i, f, g, o = (self.read(x[:, t]) + self.recall(h)).chunk(4, dim=1)
                c = lib.sigmoid(f) * c + lib.sigmoid(i) * lib.tanh(g)
                h = lib.sigmoid(o) * lib.tanh(c)
            return self.head(h)

    return Loop()


def gnn(
    nn: ModuleType, nodes: int = 10_000, edges: int = 100_000, width: int = 64, classes: int = 10
) -> Any:
    lib = library(nn)

    class GraphNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.messages = nn.ModuleList([nn.Linear(width, width) for _ in range(2)])
            self.read, self.head = nn.Linear(width, width), nn.Linear(width, classes)
            ends = np.random.default_rng(0).integers(0, nodes, (2, edges))
            self.register_buffer("edges", lib.from_numpy(ends))

        def forward(self, x: Any) -> Any:
            source, target = self.edges
            h, places = self.read(x), target.unsqueeze(1).expand(-1, width)
            for message in self.messages:
                h = (h + lib.zeros_like(h).scatter_add(0, places, message(h[source]))).relu()
            return self.head(h)

    return GraphNet()


def big_batch(nn: ModuleType, inputs: int = 1024, width: int = 2048, classes: int = 10) -> Any:
    return nn.Sequential(
        *(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()),
        nn.Linear(width, classes),
    )

"""Small models with the layers of real ones, and data for them."""

import numpy as np

import nnlite
from nnlite import nn, optim

CLASSES, WORDS, STEPS = 10, 30, 6


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 32), nn.ReLU(), nn.Linear(32, CLASSES))


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 8, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(72, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, CLASSES)),
    )


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 4, 3, 2)
        self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, CLASSES))

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.body(x)).relu())


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 8, padding_idx=0)
        self.lstm = nn.LSTM(8, 12, batch_first=True)
        self.head = nn.Linear(12, CLASSES)

    def forward(self, words):
        return self.head(self.lstm(self.embedding(words))[0][:, -1])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(WORDS, 8), nn.LayerNorm(8)
        self.mix, self.head = nn.Linear(8, 24), nn.Linear(8, CLASSES)

    def forward(self, words):
        x = self.embedding(words)
        q, k, v = self.mix(self.norm(x)).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
        return self.head(nn.functional.gelu(x + y.transpose(1, 2).flatten(2)).mean(1))


MODELS = {"mlp": mlp, "cnn": cnn, "residual": Residual, "lstm": Lstm, "attention": Attention}


def samples(name, count):
    """Inputs for that model, and labels that can be learnt from them."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=count)
    if name in ("lstm", "attention"):
        return labels[:, None] + CLASSES * rng.integers(3, size=(count, STEPS)), labels
    pictures = rng.standard_normal((CLASSES, 1, 12, 12))
    return np.float32(pictures[labels] + rng.standard_normal((count, 1, 12, 12)) / 2), labels


def build(name, device):
    """A seeded model on the device, and its optimizer."""
    nnlite.manual_seed(0)
    model = MODELS[name]().to(device)
    return model, optim.Adam(model.parameters(), lr=0.01)

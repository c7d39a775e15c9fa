"""A transformer encoder that says whether a padded sequence starts with an even token."""

import math

import torch
from torch import Tensor, nn

torch.manual_seed(0)


class PositionalEncoding(nn.Module):
    def __init__(self, d_model: int, max_len: int = 20):
        super().__init__()
        position = torch.arange(max_len, dtype=torch.float).unsqueeze(1)
        div_term = torch.exp(torch.arange(0, d_model, 2).float() * (-math.log(100.0) / d_model))
        pe = torch.zeros(max_len, d_model)
        pe[:, 0::2] = torch.sin(position * div_term)
        pe[:, 1::2] = torch.cos(position * div_term)
        self.register_buffer("pe", pe.unsqueeze(0), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.pe[:, : x.size(1)]


class Classifier(nn.Module):
    def __init__(self, d_model=16):
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(5, d_model, 0), PositionalEncoding(d_model))
        self.cls_token = nn.Parameter(torch.zeros(1, 1, d_model))
        layer = nn.TransformerEncoderLayer(
            d_model, nhead=2, dim_feedforward=16, dropout=0.05, batch_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, num_layers=1, enable_nested_tensor=False)
        self.head = nn.Linear(d_model, 1)

    def forward(self, tokens):
        x = torch.cat([self.cls_token.expand(len(tokens), -1, -1), self.embed(tokens)], dim=1)
        padding = nn.functional.pad(tokens.eq(0), (1, 0), value=False)
        return self.head(self.encoder(x, src_key_padding_mask=padding)[:, 0]).squeeze(-1)


def sample(count):
    tokens = torch.randint(low=1, high=5, size=(count, 3))
    tokens.masked_fill_(torch.arange(3) >= torch.randint(1, 4, (count, 1)), 0)
    return tokens, (tokens[:, 0] % 2 == 0).type(torch.FloatTensor)


model = Classifier()
criterion = nn.BCEWithLogitsLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=100)
for _ in range(80):
    tokens, target = sample(24)
    criterion(model(tokens), target).backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()

model.eval()
tokens, target = sample(100)
with torch.set_grad_enabled(False):
    assert torch.sum(torch.sigmoid(model(tokens)).round() == target).double() / 100 > 0.95

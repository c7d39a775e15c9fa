"""A bidirectional LSTM over packed sentences. Each word's tag depends on the word after it."""

import random

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset

random.seed(0)
torch.manual_seed(0)
PAD, WORDS, TAGS = 0, 7, 3


class Sentences(Dataset):
    def __init__(self, count):
        self.items = [random.choices(range(1, WORDS), k=random.randint(2, 5)) for _ in range(count)]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        words = self.items[index]
        tags = [word % 2 for word in words[1:]] + [2]
        return torch.tensor(words, dtype=torch.long), torch.LongTensor(tags)


def collate(batch):
    words, tags = zip(*batch, strict=True)
    lengths = torch.tensor([len(sentence) for sentence in words])
    tags = pad_sequence(tags, batch_first=True, padding_value=-100)
    return pad_sequence(words, batch_first=True, padding_value=PAD), tags, lengths


class Tagger(nn.Module):
    def __init__(self, size=12):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, size, padding_idx=PAD)
        self.lstm = nn.LSTM(size, size, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(2 * self.lstm.hidden_size, TAGS)
        for name, param in self.lstm.named_parameters():
            if "weight_hh" in name:
                nn.init.orthogonal_(param.data)
            elif "bias" in name:
                param.data.fill_(0)
                param.data[size : 2 * size].fill_(1)

    def init_hidden(self, batch):
        weight = next(self.parameters())
        shape = (2 * self.lstm.num_layers, batch, self.lstm.hidden_size)
        return weight.new_zeros(shape), weight.new_zeros(*shape)

    def forward(self, words, lengths):
        self.lstm.flatten_parameters()
        packed = pack_padded_sequence(
            self.embedding(words), lengths.cpu(), batch_first=True, enforce_sorted=False
        )
        packed, _ = self.lstm(packed, self.init_hidden(words.shape[0]))
        output, _ = pad_packed_sequence(packed, batch_first=True)
        return self.head(self.dropout(output))


model = Tagger()
criterion = nn.CrossEntropyLoss(ignore_index=-100)
optimizer = torch.optim.Adam(filter(lambda p: p.requires_grad, model.parameters()), lr=0.03)
for words, tags, lengths in DataLoader(Sentences(1120), 16, shuffle=True, collate_fn=collate):
    model.zero_grad()
    loss = criterion(model(words, lengths).view(-1, TAGS), tags.view(-1))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=5.0)
    optimizer.step()

model.eval()
with torch.inference_mode():
    words, tags, lengths = collate(list(Sentences(50)))
    mask = torch.arange(words.size(1))[None, :] < lengths[:, None]
    predicted = model(words, lengths).argmax(dim=-1)
    assert (predicted[mask] == tags[mask]).float().mean() > 0.95
assert not model.embedding.weight[PAD].any()

"""A mistake is refused in words that name the layer, what it got and what it expected."""

import re

import pytest

from nnlite import nn, ones, tensor
from nnlite.nn import init
from nnlite.nn.utils import rnn

STEPS, STATE, TOKENS = ones(5, 2, 3), ones(1, 2, 4), ones(5, 2, 4)
PACKED = rnn.pack_padded_sequence(STEPS, [5, 2])


def attend(**options):
    return nn.MultiheadAttention(4, 2)(TOKENS, TOKENS, TOKENS, **options)


MISTAKES = {
    ValueError: {
        "LSTM: got an input of shape (5, 2, 3), expected (T, N, 9)": lambda: nn.LSTM(9, 4)(STEPS),
        "GRU: got an input of shape (3,), expected (N, T, 3)": lambda: nn.GRU(
            3, 4, batch_first=True
        )(ones(3)),
        "GRUCell: got an input of shape (5, 2, 3), expected (N, 3)": lambda: nn.GRUCell(3, 4)(
            STEPS
        ),
        "GRU: got a state of shape (1, 2, 4), expected (2, 2, 4)": lambda: nn.GRU(3, 4, 2)(
            STEPS, STATE
        ),
        "RNN: got a state of shape (1, 2, 4), expected (1, 4)": lambda: nn.RNN(3, 4)(
            ones(5, 3), STATE
        ),
        "RNN: got a sequence of 0 steps": lambda: nn.RNN(3, 4)(STEPS[:0]),
        "RNN: got lengths of shape (1,), expected (2,)": lambda: nn.RNN(3, 4)(STEPS, lengths=[5]),
        "RNN: got lengths with a PackedSequence": lambda: nn.RNN(3, 4)(PACKED, lengths=[5, 2]),
        "RNN: got packed data of shape (1, 3), expected 7 rows": lambda: nn.RNN(3, 4)(
            PACKED._replace(data=ones(1, 3))
        ),
        "RNN: got nonlinearity='gelu'": lambda: nn.RNN(3, 4, nonlinearity="gelu"),
        "LSTM: got num_layers=0": lambda: nn.LSTM(3, 4, 0),
        "LSTM: got input_size=3 and hidden_size=0": lambda: nn.LSTM(3, 0),
        "LSTM's dropout: got p=2": lambda: nn.LSTM(3, 4, 2, dropout=2),
        "got lengths [2, 5], expected the longest first": lambda: rnn.pack_padded_sequence(
            STEPS, [2, 5]
        ),
        "got total_length=4, expected at least 5": lambda: rnn.pad_packed_sequence(
            PACKED, total_length=4
        ),
        "pad_sequence: got shapes [(2, 1), (2, 3)]": lambda: rnn.pad_sequence(
            [ones(2, 1), ones(2, 3)]
        ),
        "pad_sequence: got shapes []": lambda: rnn.pad_sequence([]),
        "Embedding: got padding_idx=3, expected -3 to 2": lambda: nn.Embedding(3, 2, 3),
        "from_pretrained: got shape (3,)": lambda: nn.Embedding.from_pretrained(ones(3)),
        "BatchNorm1d: got an input of shape (5, 2, 3), expected (N, 3) or (N, 3, L)": lambda: (
            nn.BatchNorm1d(3)(STEPS)
        ),
        "BatchNorm2d: got an input of shape (5, 2, 3), expected (N, 2, H, W)": lambda: (
            nn.BatchNorm2d(2)(STEPS)
        ),
        "(5, 2, 3), expected one that ends in (2,)": lambda: nn.LayerNorm(2)(STEPS),
        "Conv2d: got groups=2, expected a divisor of 4 and 3": lambda: nn.Conv2d(4, 3, 1, groups=2),
        "Conv2d: got padding_mode='mirror'": lambda: nn.Conv2d(1, 1, 1, padding_mode="mirror"),
        "Conv2d: got padding='full'": lambda: nn.Conv2d(1, 1, 1, padding="full"),
        "Conv1d: got kernel_size=(3, 3), expected one integer": lambda: nn.Conv1d(1, 1, (3, 3)),
        "ConvTranspose2d: got padding_mode='reflect'": lambda: nn.ConvTranspose2d(
            1, 1, 1, padding_mode="reflect"
        ),
        "ConvTranspose2d: got padding='same'": lambda: nn.ConvTranspose2d(1, 1, 1, padding="same"),
        "got output_size=(9, 9), expected (3, 5) to (4, 6)": lambda: nn.ConvTranspose2d(5, 1, 1, 2)(
            STEPS, (9, 9)
        ),
        "MultiheadAttention: got num_heads=3, expected a divisor of 4": lambda: (
            nn.MultiheadAttention(4, 3)
        ),
        "got shapes (5, 2, 4), (5, 1, 4) and (5, 1, 4)": lambda: nn.MultiheadAttention(4, 2)(
            TOKENS, TOKENS[:, :1], TOKENS[:, :1]
        ),
        "got key_padding_mask of shape (5, 2), expected (2, 5)": lambda: attend(
            key_padding_mask=ones(5, 2)
        ),
        "got attn_mask of shape (2, 5, 5), expected (5, 5) or (4, 5, 5)": lambda: attend(
            attn_mask=ones(2, 5, 5)
        ),
        "got activation='tanh'": lambda: nn.TransformerEncoderLayer(4, 2, activation="tanh"),
        "L1Loss: got reduction='batchmean'": lambda: nn.L1Loss(reduction="batchmean"),
        "got an input of -0.5, expected 0 to 1. For raw scores": lambda: nn.BCELoss()(
            tensor([-0.5]), ones(1)
        ),
        "got a target of 2, expected 0 to 1": lambda: nn.BCELoss()(ones(1), tensor([2.0])),
        "got a pos_weight of shape (2, 1)": lambda: nn.BCEWithLogitsLoss(pos_weight=ones(2, 1))(
            ones(2), ones(2)
        ),
        "Dropout: got p=-0.1": lambda: nn.Dropout(-0.1),
        "xavier_uniform_: got shape (3,), expected at least 2 axes": lambda: init.xavier_uniform_(
            ones(3)
        ),
        "kaiming_normal_: got mode='fan'": lambda: init.kaiming_normal_(STEPS, mode="fan"),
        "calculate_gain: got 'swish'": lambda: init.calculate_gain("swish"),
    },
    TypeError: {
        "LSTM: got a state of type Tensor, expected a pair": lambda: nn.LSTM(3, 4)(STEPS, STATE),
        "GRU: got a state of type tuple, expected one tensor": lambda: nn.GRU(3, 4)(
            STEPS, (STATE, STATE)
        ),
        "LSTM: got float64 and float32": lambda: nn.LSTM(3, 4)(STEPS.double()),
        "LSTM: got lengths of dtype float32": lambda: nn.LSTM(3, 4)(STEPS, lengths=[2.5, 1]),
        "embedding: got indices of dtype float32": lambda: nn.Embedding(3, 2)(STEPS),
        "got attn_mask of dtype int64": lambda: attend(attn_mask=ones(5, 5).long()),
    },
    IndexError: {
        "embedding: index 3 is out of range, expected 0 to 2": lambda: nn.Embedding(3, 2)(
            tensor([3])
        ),
        "embedding: index -1 is out of range, expected 0 to 2": lambda: nn.Embedding(3, 2)(
            tensor([-1])
        ),
        "GRU: length 6 is out of range, expected 0 to 5": lambda: nn.GRU(3, 4)(
            STEPS, lengths=[6, 1]
        ),
        "length 0 is out of range, expected 1 to 5": lambda: rnn.pack_padded_sequence(
            STEPS, [5, 0]
        ),
    },
}


@pytest.mark.parametrize(
    ("error", "message"), [(error, message) for error in MISTAKES for message in MISTAKES[error]]
)
def test_a_mistake_is_named(error, message):
    with pytest.raises(error, match=re.escape(message)):
        MISTAKES[error][message]()


@pytest.mark.parametrize(
    "name", ["MSE", "L1", "Huber", "SmoothL1", "BCE", "BCEWithLogits", "KLDiv"]
)
def test_no_loss_broadcasts(name):
    with pytest.raises(ValueError, match=re.escape("shape (3, 1) and a target of shape (3,)")):
        getattr(nn, f"{name}Loss")()(ones(3, 1), ones(3))

"""Data sets, the loader that makes batches of them, and readers for files."""

from nnlite.data.collate import PadCollate, default_collate
from nnlite.data.datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from nnlite.data.idx import ImageSets, read_idx, read_idx_folder
from nnlite.data.loader import DataLoader
from nnlite.data.named import load_dataset
from nnlite.data.npz import read_npz
from nnlite.data.samplers import (
    BatchSampler,
    BucketBatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from nnlite.data.tables import Table, read_table
from nnlite.data.text import read_text
from nnlite.data.word_vectors import WordVectors, read_word_vectors

__all__ = [
    "BatchSampler",
    "BucketBatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "ImageSets",
    "IterableDataset",
    "PadCollate",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "Table",
    "TensorDataset",
    "WeightedRandomSampler",
    "WordVectors",
    "default_collate",
    "load_dataset",
    "random_split",
    "read_idx",
    "read_idx_folder",
    "read_npz",
    "read_table",
    "read_text",
    "read_word_vectors",
]

"""Data sets, the loader that makes batches of them, and readers for files."""

from nnlite.data.collate import PadCollate, default_collate, default_convert
from nnlite.data.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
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
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from nnlite.data.tables import Table, read_table
from nnlite.data.text import read_text
from nnlite.data.word_vectors import WordVectors, read_word_vectors
from nnlite.data.workers import get_worker_info

__all__ = [
    "BatchSampler",
    "BucketBatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "ImageSets",
    "IterableDataset",
    "PadCollate",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "Table",
    "TensorDataset",
    "WeightedRandomSampler",
    "WordVectors",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "load_dataset",
    "random_split",
    "read_idx",
    "read_idx_folder",
    "read_npz",
    "read_table",
    "read_text",
    "read_word_vectors",
]

"""Image data sets, read from the folders that torchvision makes."""

from nnlite.vision.datasets import utils as utils
from nnlite.vision.datasets.cifar import CIFAR10, CIFAR100
from nnlite.vision.datasets.fakedata import FakeData
from nnlite.vision.datasets.folder import DatasetFolder, ImageFolder
from nnlite.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from nnlite.vision.datasets.unpacked import EMNIST, STL10, SVHN, CelebA, Omniglot
from nnlite.vision.datasets.vision import VisionDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "EMNIST",
    "KMNIST",
    "MNIST",
    "STL10",
    "SVHN",
    "CelebA",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "Omniglot",
    "VisionDataset",
]

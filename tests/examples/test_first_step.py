"""The gallery's image models at full width on real pictures: the kernels' gradients are float64's.

The other models get this check from `assert_matches_torch`.
"""

import numpy as np
import pytest

import mnist
import nnlite
import nnlite.nn.functional as F
import resnet18
import superres
from tests.kernels.harness import NEAR_TIES, assert_first_step_matches_float64, packaged_images


@pytest.fixture
def pictures():
    nnlite.manual_seed(0)
    images, labels = packaged_images()
    return images[:16, None], labels[:16]


@pytest.mark.parametrize("name", mnist.MODELS)
def test_mnist(name, pictures):
    model = mnist.build_model(mnist.parse(["--model", name]))
    assert_first_step_matches_float64(model, pictures, mnist.batch_loss, NEAR_TIES)


def test_superres(pictures):
    sharp = pictures[0][:4]
    batch = np.pad(sharp, [(0, 0), (0, 0), (7, 7), (7, 7)]), sharp**2
    model = superres.build_model(superres.parse([]))
    assert_first_step_matches_float64(model, batch, superres.batch_loss, NEAR_TIES)


def test_resnet18(pictures):
    def loss(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    images = pictures[0][:12].reshape(4, 3, 28, 28).repeat(2, 2).repeat(2, 3)
    model = resnet18.models.resnet18(num_classes=10)
    assert_first_step_matches_float64(model, (images, pictures[1][:4]), loss, NEAR_TIES)

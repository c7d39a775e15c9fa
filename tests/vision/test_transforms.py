"""Tensors against Pillow and PyTorch's ops, which are written apart from them."""

import numpy as np
import pytest
from PIL import Image

import nnlite
from nnlite.vision import transforms as T
from nnlite.vision.transforms import functional as F

PIXELS = np.random.default_rng(0).integers(20, 230, (13, 18, 3), dtype=np.uint8)
IMAGE = Image.fromarray(PIXELS)
CORNERS = [[0, 0], [17, 0], [17, 12], [0, 12]]


def planes(image):
    return (image if isinstance(image, nnlite.Tensor) else F.pil_to_tensor(image)).numpy()


CALLS = [
    (0, F.crop, -2, 3, 20, 5),
    (0, F.center_crop, [6, 21]),
    (0, F.hflip),
    (0, F.vflip),
    (0, F.pad, [1, -2, 3, 4], (1, 2, 3)),
    *((0, F.pad, [2, 3], 0, mode) for mode in ("edge", "reflect", "symmetric")),
    (0, F.resize, [7, 23], "nearest-exact"),
    (1, F.resize, 5),
    (1, F.resize, [7, 9], Image.Resampling.BICUBIC),
    (0, F.rotate, 33, "nearest", True),
    (0, F.rotate, -70, "nearest", False, (4, 5), 9),
    (0, F.affine, 20, (2, -1), 1.3, (10, -5)),
    (0, F.perspective, CORNERS, [[3, 2], [15, 1], [16, 11], [1, 9]], "nearest"),
    (1, F.rgb_to_grayscale, 3),
    *((2, getattr(F, f"adjust_{x}"), 1.6) for x in ("brightness", "contrast", "saturation")),
    (1, F.adjust_sharpness, 0.3),
    (1, F.adjust_gamma, 0.5),
    (12, F.adjust_hue, -0.3),  # Pillow has 256 hues.
    (0, F.invert),
    (0, F.solarize, 100),
    (0, F.posterize, 3),
    (1, F.autocontrast),
    (0, F.equalize),
    (0, F.gaussian_blur, [3, 5]),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[1].__name__)
def test_a_tensor_changes_as_an_image_does_alone_or_in_a_batch(call):
    tolerance, function, *arguments = call
    x = F.pil_to_tensor(IMAGE)
    ours, pillows = planes(function(x, *arguments)), planes(function(IMAGE, *arguments))
    assert (ours.shape, ours.dtype) == (pillows.shape, np.uint8)
    assert np.mean(abs(ours.astype(int) - pillows) > tolerance) < 0.005  # A tie at a border.
    np.testing.assert_array_equal(function(nnlite.stack([x // 2, x]), *arguments)[1], ours)
    np.testing.assert_array_equal(x, planes(IMAGE))


@pytest.mark.parametrize("size", [[5, 40], [29, 7]])
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", False), *((m, a) for m in ("bilinear", "bicubic") for a in (True, False))],
)
def test_resizing_and_its_gradient_are_pytorchs(mode, antialias, size):
    torch = pytest.importorskip("torch")
    x = F.to_tensor(IMAGE)[None].requires_grad_()
    same = torch.tensor(x.numpy(), requires_grad=True)
    ours = F.resize(x, size, mode, antialias=antialias)
    theirs = torch.nn.functional.interpolate(same, size, mode=mode, antialias=antialias)
    ours.square().sum().backward(), theirs.square().sum().backward()
    np.testing.assert_allclose(ours.numpy(), theirs.detach(), atol=1e-5)
    np.testing.assert_allclose(x.grad, same.grad, atol=1e-4)


def test_known_values():
    x = nnlite.arange(6.0).reshape(1, 2, 3)
    assert F.rotate(x, 180).tolist() == [[[5, 4, 3], [2, 1, 0]]]
    assert F.affine(x[..., :2], 90, (0, 0), 1, 0).tolist() == [[[3, 0], [4, 1]]]
    assert F.affine(x, 0, (0.5, 0), 1, 0, "bilinear").tolist() == [[[0, 0.5, 1.5], [1.5, 3.5, 4.5]]]
    assert F.pad(x, [1, 0], padding_mode="reflect").tolist() == [[[1, 0, 1, 2, 1], [4, 3, 4, 5, 4]]]
    assert [c.item() for c in F.ten_crop(x, 1)] == [0, 2, 3, 5, 1, 2, 0, 5, 3, 1]
    assert F.normalize(x, [1], [2])[0, 0].tolist() == [-0.5, 0, 0.5]
    assert F.adjust_hue(nnlite.tensor([1.0, 0, 0])[:, None, None], 1 / 3).flatten().tolist()[1] == 1
    assert (F.resize(IMAGE, 26).size, F.resize(IMAGE, 26, max_size=27).size) == ((36, 26), (27, 19))
    blurred = F.gaussian_blur(F.pad(nnlite.ones(1, 1, 1), 2), [3, 1], 1)[0, 2, 1:4]
    np.testing.assert_allclose(blurred, [0.27407, 0.45186, 0.27407], atol=1e-5)


def test_conversions():
    x = T.ToTensor()(IMAGE)
    np.testing.assert_array_equal(x, PIXELS.transpose(2, 0, 1) / np.float32(255), strict=True)
    assert x.equal(T.v2.Compose([T.v2.ToImage(), T.v2.ToDtype(nnlite.float32, True)])(PIXELS))
    assert T.ToPILImage()(x) == IMAGE
    assert F.to_tensor(np.full((2, 2), 300.0)).tolist() == [[[300, 300]] * 2]
    assert F.to_tensor(Image.new("1", (1, 1), 1)).item() == 1
    levels = nnlite.arange(256).to(nnlite.uint8)
    for dtype in (nnlite.int16, nnlite.int32, nnlite.float16, nnlite.float64):
        there = F.convert_image_dtype(levels, dtype)
        assert F.convert_image_dtype(there, nnlite.uint8).equal(levels)


@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop(16, 1, pad_if_needed=True),
        T.RandomResizedCrop(8),
        T.RandomHorizontalFlip(),
        T.RandomRotation(30),
        T.RandomAffine(0, (0.2, 0.2), (0.8, 1), 10),
        T.RandomPerspective(),
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.GaussianBlur(3),
        T.RandomApply([T.Grayscale(3)]),
        T.RandomChoice([T.Identity(), T.RandomInvert(1)]),
        T.RandomOrder([T.Pad(2), T.RandomInvert(1)]),
        T.RandAugment(),
        T.TrivialAugmentWide(),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_draws_vary_follow_the_seed_and_are_shared_by_a_samples_images(transform):
    def run():
        nnlite.manual_seed(1)
        return [transform(IMAGE, IMAGE.copy(), 7) for _ in range(20)]

    results = run()
    assert results == run() and len({a.tobytes() for a, _, _ in results}) > 1
    assert all(a == b and label == 7 for a, b, label in results)
    for _ in range(20):
        x = transform(F.to_tensor(IMAGE))
        assert x.dtype == nnlite.float32 and x.shape == planes(results[0][0]).shape


def test_crops_reach_every_place_and_keep_their_ranges():
    places = {T.RandomCrop.get_params(IMAGE, (12, 16))[:2] for _ in range(100)}
    assert places == {(top, left) for top in range(2) for left in range(3)}
    large = Image.new("L", (300, 200))
    for _ in range(50):
        top, left, h, w = T.RandomResizedCrop.get_params(large, (0.2, 0.4), (1.5, 2))
        assert 0.19 < h * w / 60000 < 0.41 and 1.48 < w / h < 2.02
        assert top + h <= 200 and left + w <= 300
    assert T.RandomResizedCrop.get_params(large, (2, 2), (1, 1)) == (0, 50, 200, 200)


def test_erasing_fills_one_rectangle_of_a_copy():
    x = nnlite.ones(3, 20, 20)
    erased = T.RandomErasing(1, (0.25, 0.25), (1, 1), value=(2, 3, 4))(x)
    assert (erased - 1).sum((1, 2)).tolist() == [100, 200, 300] and (x == 1).all()
    assert T.RandomErasing(1, value="random")(x).std() > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Normalize([0], [1])(IMAGE), "ToTensor first"),
        (lambda: T.Normalize([0] * 3, [1] * 3)(nnlite.ones(1, 2, 2)), r"shape \(1, 2, 2\)"),
        (lambda: T.Normalize([0], [0])(nnlite.ones(1, 2, 2)), "no zero"),
        (lambda: T.Resize(3)(PIXELS), "got ndarray"),
        (lambda: T.ToTensor()(nnlite.ones(1, 2, 2)), "got Tensor"),
        (lambda: T.RandomCrop(14)(IMAGE), r"an image of \(13, 18\)"),
        (lambda: T.RandomCrop(1)(nnlite.ones(1, 2, 2), nnlite.ones(1, 2, 2)), "2 tensors"),
        (lambda: T.ColorJitter(hue=0.6), "hue=0.6"),
        (lambda: T.RandomHorizontalFlip(2), "p=2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_torchvisions_paths():
    from nnlite.vision.transforms.transforms import Compose
    from nnlite.vision.transforms.v2.functional import horizontal_flip

    assert Compose is T.v2.Compose and horizontal_flip is F.hflip

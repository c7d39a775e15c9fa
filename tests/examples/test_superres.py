from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnlite
import superres
from nnlite import train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run


def blocks(seed, size=(49, 40)):
    """Flat patches of colour with sharp edges."""
    colours = np.random.default_rng(seed).integers(256, size=(6, 7, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.NEAREST)


@pytest.fixture
def pictures():
    for seed, name in enumerate(["T91/a.png", "T91/b.bmp", "T91/c.PNG", "Set5/d.png"]):
        Path(name).parent.mkdir(exist_ok=True)
        blocks(seed).save(name)
    Path("T91/Thumbs.db").touch()


def test_it_beats_bicubic_and_then_enlarges_a_picture(pictures):
    summary = run(superres, ".", "--steps", 30, "--batch-size", 1, "--round", 15, pictures=True)
    assert summary["test_psnr"] > summary["baseline"]["test_psnr"] + 0.2
    assert Path("run/details.png").exists()

    original = blocks(9, (48, 40)).convert("RGBA")
    small = original.resize((24, 20), Image.BICUBIC)
    small.save("mine.png")
    run(superres, "--evaluate", "--enlarge", "mine.png")
    with Image.open("run/mine_2x.png") as enlarged:
        assert (enlarged.size, enlarged.mode) == ((48, 40), "RGBA")
        ours, bicubic = (
            np.square(np.asarray(x, float) - np.asarray(original)).mean()
            for x in (enlarged, small.resize((48, 40), Image.BICUBIC))
        )
    assert ours < bicubic


def test_the_original_resumes_and_evaluates(pictures):
    flags = ["--original", "--batch-size", 2, "--round", 3]
    assert_resumes_and_evaluates(superres, ["."], *flags, steps=7, stop_at=4)
    group = train.read_checkpoint("whole/last.safetensors")["optimizer"]["param_groups"][0]
    assert group["lr"] == pytest.approx(2.5e-4 / (1 + 14 * 3e-7), rel=1e-9)


@pytest.mark.parametrize("output", ["residual", "image"])
def test_it_matches_torch(output):
    args, random = superres.parse(["--predict", output]), np.random.default_rng(0)
    batch = random.random((2, 1, 17, 18)), random.random((2, 1, 3, 4))
    assert_matches_torch(superres, lambda script: script.build_model(args), batch)


def test_a_patch_and_its_target_show_the_same_place():
    sharp = np.random.default_rng(0).random((33, 40))
    patches = superres.Patches([(np.pad(sharp, 7), sharp)], 100)
    assert set(patches.places[:, 3]) == set(range(8))
    for blurred, target in map(patches.__getitem__, range(100)):
        assert blurred.shape == (1, 46, 46)
        np.testing.assert_array_equal(blurred[:, 7:-7, 7:-7], target)


def test_a_round_keeps_half_of_the_hardest_fifth():
    patches = superres.Patches([(None, np.empty((2000, 2000), bool))], 100)
    patches.values[:] = np.arange(100)
    before = list(map(tuple, patches.places))
    patches.on_epoch(None, {})
    kept = [i for i, place in enumerate(before) if place in set(map(tuple, patches.places))]
    assert len(patches) == 100 and len(kept) == 10 and min(kept) >= 80


def test_tiles_leave_no_seams(monkeypatch):
    model, blurred = superres.Sharpener(residual=False), nnlite.rand(25, 27)
    monkeypatch.setattr(superres, "TILE", 8)
    tiled = superres.sharpen(train.Trainer(model), blurred.numpy())
    np.testing.assert_allclose(tiled, model(blurred[None, None])[0, 0].detach(), atol=1e-5)


def test_a_picture_is_read_upright_and_at_its_depth():
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was held on its side.
    blocks(0).save("turned.jpg", exif=exif)
    assert superres.open_picture("turned.jpg").size == (40, 49)
    Image.fromarray(np.full((4, 4), 0x8080, np.uint16)).save("deep.png")
    assert superres.open_picture("deep.png").getpixel((0, 0)) == (128, 128, 128)


def test_a_bad_picture_is_named(pictures):
    assert "absent.png cannot be read" in refusal(superres, ".", "--enlarge", "absent.png")
    assert "got 0 pictures" in refusal(superres, "T91")
    blocks(0, (20, 50)).save("T91/e.png")
    assert "e.png has 20×50 pixels" in refusal(superres, ".")
    Path("T91/e.png").write_bytes(Path("T91/a.png").read_bytes()[:99])
    assert "e.png cannot be read" in refusal(superres, ".")

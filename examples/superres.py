"""Enlarge pictures to twice their size, with waifu2x's seven convolutions.

    python examples/superres.py DATA --out DIR
    python examples/superres.py --evaluate --enlarge photo.jpg --out DIR

The network sharpens the brightness (Y) of a bicubic enlargement. It trains in rounds of random
patches, and each round keeps some of the patches that were hardest in the one before.
"""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA holds two folders of pictures: T91 or train, and Set5 or test. Both sets are in
https://github.com/tegg89/SRCNN-Tensorflow, as Train and Test/Set5"""
CHANNELS = (1, 32, 32, 64, 64, 128, 128, 1)
MARGIN, PATCH, TILE = 7, 32, 256  # In pixels. Each convolution takes one from every side.
ORIGINAL = {"predict": "image", "lr": 2.5e-4, "schedule": "waifu2x"}


def parse(argv=None):
    parser = common.make_parser(
        "superres", __doc__, data="a folder with T91 and Set5", steps=2000, batch_size=8, lr=1e-3
    )
    add = parser.add_argument
    add("--predict", choices=["residual", "image"], default="residual", help="the network's output")
    add("--schedule", choices=["cosine", "waifu2x"], default="cosine", help="of the rate")
    add("--round", type=common.count, default=100, help="steps between two draws of patches")
    add("--enlarge", metavar="PICTURE", type=Path, help="enlarge this into DIR")
    return common.parse(parser, argv, ORIGINAL)


class Sharpener(nn.Module):
    """Takes a bicubic enlargement, and returns a better one that lacks its margin."""

    def __init__(self, residual):
        super().__init__()
        self.residual = residual
        self.layers = nn.ModuleList(nn.Conv2d(*pair, 3) for pair in itertools.pairwise(CHANNELS))
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight, a=0.1)
            nn.init.zeros_(layer.bias)
        nn.init.normal_(self.layers[-1].weight, std=1e-3)  # So that it starts out near bicubic.

    def forward(self, blurred):
        x = blurred - 0.5
        for layer in self.layers[:-1]:
            x = F.leaky_relu(layer(x), 0.1)
        base = blurred[:, :, MARGIN:-MARGIN, MARGIN:-MARGIN] if self.residual else 0.5
        return base + self.layers[-1](x)


def build_model(args):
    return Sharpener(residual=args.predict == "residual")


def batch_loss(model, batch):
    """One loss for each patch, so that the hard ones can be found."""
    blurred, sharp = batch
    output = model(blurred)
    return train.Result(((output - sharp) ** 2).mean((1, 2, 3)), output, sharp)


class Patches(train.SampleLosses):
    """A round of patches. It is the data set, and the callback that draws the next round."""

    def __init__(self, pairs, size):
        super().__init__(size)
        self.pairs = pairs
        self.places = self.draw(size)

    def draw(self, count):
        """Rows of a picture's number, a top, a left, and one of eight turns and flips."""
        room = np.array([sharp.shape for _, sharp in self.pairs]) - PATCH + 1
        pictures = nnlite.multinomial(nnlite.tensor(room.prod(1)).float(), count, True).numpy()
        corners = nnlite.randint(2**30, (count, 2)).numpy() % room[pictures]
        return np.column_stack([pictures, corners, nnlite.randint(8, (count,)).numpy()])

    def __len__(self):
        return len(self.places)

    def __getitem__(self, index):
        picture, top, left, turn = self.places[index]
        blurred, sharp = (x[top:, left:] for x in self.pairs[picture])
        cuts = blurred[: PATCH + 2 * MARGIN, : PATCH + 2 * MARGIN], sharp[:PATCH, :PATCH]
        return [np.rot90(cut.T if turn > 3 else cut, turn)[None].copy() for cut in cuts]

    def on_epoch(self, trainer, row):
        """Of the hardest fifth a random half stays, and new patches fill the rest."""
        hardest = self.hardest(len(self) // 5)
        kept = hardest[nnlite.randperm(len(hardest)).numpy()[::2]]
        self.places = np.concatenate([self.places[kept], self.draw(len(self) - len(kept))])

    def state_dict(self):
        return super().state_dict() | {"places": self.places}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.places = state["places"]


def open_picture(path):
    """Upright, in 8-bit RGB, with its transparency if it has any."""
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as a picture: {error}") from None
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def brightness(picture):
    """Y from 0 to 1, with the television range of BT.601 that published figures use."""
    weights = np.array([65.481, 128.553, 24.966], np.float32) / 255
    return (np.asarray(picture)[..., :3] @ weights + 16) / 255


def read_pair(path):
    """A picture's Y, halved, enlarged again and given a margin; and its Y as it was."""
    y = brightness(open_picture(path))
    if min(y.shape) < PATCH:
        raise ValueError(f"{path} has {y.shape[1]}×{y.shape[0]} pixels, expected {PATCH} each way")
    sharp = Image.fromarray(y[: y.shape[0] // 2 * 2, : y.shape[1] // 2 * 2])
    small = sharp.resize((sharp.width // 2, sharp.height // 2), Image.BICUBIC)
    return np.pad(small.resize(sharp.size, Image.BICUBIC), MARGIN, "edge"), np.asarray(sharp)


def read_pairs(folder, names, fewest):
    places = [x for x in sorted(folder.iterdir()) if x.name.lower() in names and x.is_dir()]
    files = sorted(places[0].glob("[!.]*")) if places else []
    files = [x for x in files if x.suffix.lower() in Image.registered_extensions()]
    if len(files) < fewest:
        wanted = f"{fewest} or more in a folder named {' or '.join(names)}"
        raise ValueError(f"{folder}: got {len(files)} pictures, expected {wanted}")
    return [read_pair(path) for path in files]


def sharpen(trainer, blurred):
    """The model's output for a whole Y with its margin, tile by tile to bound the memory."""

    def tile(top, left):
        part = blurred[top:, left:][: TILE + 2 * MARGIN, : TILE + 2 * MARGIN]
        return trainer.predict(part[None, None].copy(), targets=False).numpy()[0, 0]

    tops, lefts = (range(0, size - 2 * MARGIN, TILE) for size in blurred.shape)
    return np.block([[tile(top, left) for left in lefts] for top in tops])


def enlarge(trainer, picture):
    """Adding the same to R, G and B changes the brightness and leaves the colour."""
    large = picture.resize((2 * picture.width, 2 * picture.height), Image.BICUBIC)
    y, pixels = brightness(large), np.array(large, np.float32)
    pixels[..., :3] += (sharpen(trainer, np.pad(y, MARGIN, "edge")) - y)[..., None] * 255**2 / 219
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def mean_psnr(outputs, originals):
    """As is usual, without the outer two pixels."""
    pairs = zip(outputs, originals, strict=True)
    return np.mean([train.PSNR()(x[2:-2, 2:-2].clip(0, 1), y[2:-2, 2:-2]) for x, y in pairs])


def draw_details(figure, versions):
    """The middles of the first few test pictures."""
    rows = [(name, y) for name, pictures in versions.items() for y in pictures[:5]]
    figure.set_size_inches(2 * len(rows) / len(versions) + 0.3, 6)
    for axes, (name, y) in zip(figure.subplots(3, len(rows) // 3).flat, rows, strict=True):
        top, left = (max(size // 2 - 32, 0) for size in y.shape)
        axes.imshow(y[top:, left:][:64, :64], cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[], ylabel=name)
        axes.label_outer()


def build_trainer(args, callbacks):
    model = build_model(args).to(args.device)
    optimizer = optim.Adam(model.parameters(), args.lr, eps_before_correction=args.original)
    if args.schedule == "waifu2x":
        scheduler, unit = optim.lr_scheduler.InverseTimeLR(optimizer, 3e-7), "sample"
    else:
        scheduler, unit = common.schedule(optimizer, args), "step"
    return train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        scheduler=scheduler,
        schedule_by=unit,
        metrics=[train.PSNR()],
        callbacks=callbacks,
        **args.run.trainer_options(),
    )


def train_and_test(args):
    with common.reading(args, WHERE) as folder:
        pairs = read_pairs(folder, ("t91", "train"), fewest=2)
        inputs, originals = zip(*read_pairs(folder, ("set5", "test"), fewest=1), strict=True)
    # Every fifteenth picture is for validation.
    validation = data.DataLoader(Patches(pairs[::15], 16 * args.batch_size), args.batch_size)
    patches = Patches([x for i, x in enumerate(pairs) if i % 15], args.round * args.batch_size)
    trainer = build_trainer(args, [patches])
    common.fit(trainer, args, data.DataLoader(patches, args.batch_size, shuffle=True), validation)

    bicubic = [blurred[MARGIN:-MARGIN, MARGIN:-MARGIN] for blurred in inputs]
    outputs = [sharpen(trainer, blurred) for blurred in inputs]
    common.report(
        args,
        trainer,
        {"test_psnr": mean_psnr(outputs, originals)},
        "bicubic",
        {"test_psnr": mean_psnr(bicubic, originals)},
        f"This is a short run on {len(pairs)} pictures. waifu2x's published figures come from "
        "long training and another test set, so they do not compare.",
    )
    versions = {"bicubic": bicubic, "network": outputs, "original": originals}
    common.draw(args, "details.png", draw_details, versions)
    return trainer


def main(argv=None):
    args = parse(argv)
    with common.as_message(ValueError):
        picture = args.enlarge and open_picture(args.enlarge)
    if picture and args.evaluate and args.data is None:
        trainer = build_trainer(args, [])
        common.fit(trainer, args, None)
    else:
        trainer = train_and_test(args)
    if picture:
        path = args.out / f"{args.enlarge.stem}_2x.png"
        enlarge(trainer, picture).save(path)
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()

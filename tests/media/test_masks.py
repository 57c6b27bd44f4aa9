"""Reading masks, and the networks that work on them."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from ganshift.config import Settings
from ganshift.datasets import portraits
from ganshift.datasets.crops import apply_to_masks, crop_windows
from ganshift.labels.classes import Classes
from ganshift.media.images import UnreadableImage
from ganshift.media.masks import read_mask
from ganshift.metrics.mask_scores import mean_iou
from ganshift.models.layers import act, one_hot
from ganshift.models.recipes import build_for_training
from ganshift.models.stargan2.blocks import Conv, Modulation
from tests.support import portrait_loader

COLOURS = {"sky": [0, 0, 250], "left": "#fa0000", "right": "lime"}
SCHEME = {
    "data.classes": list(COLOURS),
    "data.class_colours": COLOURS,
    "data.class_pairs": [["left", "right"]],
}
CLASSES = Classes.of(Settings().replace(SCHEME).data)
MASK = np.kron([[0, 1, 2], [1, 1, 0]], np.ones((16, 16))).astype(np.uint8)


def with_palette(numbers, palette):
    picture = Image.fromarray(numbers)
    picture.putpalette(bytes(np.ravel(palette).tolist()))
    return picture


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("index.png", Image.fromarray(MASK)),
        ("deep.png", Image.fromarray(MASK.astype(np.uint16))),
        ("index-as-rgb.png", Image.fromarray(MASK).convert("RGB")),
        ("foreign-palette.png", with_palette(MASK, [(9, 9, 9), (90, 0, 90), (0, 90, 90)])),
        ("reordered-palette.png", with_palette(2 - MASK, CLASSES.colours[::-1])),
        ("optimised.png", with_palette(2 - MASK, np.array(CLASSES.colours[::-1]) ^ 1)),
        ("colours.png", Image.fromarray(CLASSES.coloured(MASK))),
        ("colours.jpg", Image.fromarray(CLASSES.coloured(MASK))),
    ],
)
def test_every_kind_of_mask_gives_the_same_classes(name, picture):
    picture.save(name)
    assert np.array_equal(read_mask([(Path(name), None)], CLASSES), MASK)


@pytest.mark.parametrize(
    ("pixels", "message"), [(MASK + 3, "class number 5"), (255 - CLASSES.coloured(MASK), "class_colours")]
)
def test_a_mask_of_other_classes_is_refused(pixels, message):
    Image.fromarray(pixels).save("mask.png")
    with pytest.raises(UnreadableImage, match=message):
        read_mask([(Path("mask.png"), None)], CLASSES)


@pytest.mark.parametrize(("stored", "read"), [([0, 1, 255], [0, 1, 0]), ([0, 255, 255], [0, 1, 1])])
@pytest.mark.parametrize("colours", [{}, {"sky": "blue", "bird": "red"}])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_with_two_classes_255_is_void_only_beside_1(stored, read, colours, mode):
    classes = Classes.of(
        Settings().replace({"data.classes": ["sky", "bird"], "data.class_colours": colours}).data
    )
    Image.fromarray(np.array([stored], np.uint8)).convert(mode).save("mask.png")
    assert np.asarray(read_mask([(Path("mask.png"), None)], classes)).tolist() == [read]


def test_the_fringes_of_a_busy_jpeg_go_to_the_nearest_class():
    thin = np.random.default_rng(0).integers(3, size=(32, 32)).repeat(2, 0).repeat(2, 1)
    Image.fromarray(CLASSES.coloured(thin)).save("mask.jpg", quality=50, subsampling=2)
    nearest, distances = CLASSES.nearest(np.asarray(Image.open("mask.jpg")))
    assert (distances > 40).mean() > 0.5
    assert np.array_equal(read_mask([(Path("mask.jpg"), None)], CLASSES), nearest)


def test_an_unknown_class_in_a_jpeg_is_refused():
    Image.fromarray(255 - CLASSES.coloured(MASK)).save("mask.jpg")
    with pytest.raises(UnreadableImage, match="class_colours"):
        read_mask([(Path("mask.jpg"), None)], CLASSES)


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_layer_with_holes_is_read_by_its_alpha(colour):
    layer = Image.new("RGB", MASK.shape[::-1], colour)
    layer.putalpha(Image.fromarray(MASK == 2))
    layer.save("part.png")
    assert np.array_equal(read_mask([(Path("part.png"), 2)], CLASSES), 2 * (MASK == 2))


@pytest.mark.parametrize("drawn_upright", [False, True])
def test_a_mask_turns_with_its_photo(drawn_upright):
    photo, exif, upright = Image.fromarray(MASK), Image.Exif(), np.rot90(MASK, -1)
    exif[0x0112] = 6
    photo.save("photo.jpg", exif=exif)
    Image.fromarray(upright if drawn_upright else MASK).save("mask.png")
    assert np.array_equal(read_mask([(Path("mask.png"), None)], CLASSES, Path("photo.jpg")), upright)


def test_a_flip_swaps_left_and_right():
    windows = torch.from_numpy(crop_windows(np.array([[0.9, 0.1, 0, 0, 0, 0], [0.9] * 6]), 0.5, 0.5))
    flipped, same = apply_to_masks(
        torch.tensor(MASK).expand(2, -1, -1), windows, torch.tensor(CLASSES.mirrored)
    )
    assert flipped[::16, ::16].tolist() == [[1, 2, 0], [0, 2, 2]]
    assert np.array_equal(same, MASK)


def test_a_portraits_labels_are_true_of_its_mask():
    assert portrait_loader().arch.classes.names == portraits.CLASSES
    for portrait in map(portraits.draw_portrait, range(30)):
        mask, index = np.asarray(portrait.mask), portraits.CLASSES.index
        assert (index("hat") in mask) == bool(portrait.hat)
        assert (index("eyeglasses") in mask) == portrait.eyeglasses
        assert (index("hair") in mask[46:]) == portrait.long_hair


def test_a_batch_pairs_each_photo_with_its_mask():
    loader = portrait_loader("--TRAIN_MASK", "--image_size", 32, "--set", "data.crop=1")
    batch = loader.to_device(loader.read(1, range(16)), 0)
    assert torch.equal(batch.mask[:, 8].amax((1, 2)).long(), batch.source_label[:, 0])
    assert torch.equal(batch.target_label[~batch.edited], batch.source_label[~batch.edited])
    painter = build_for_training(loader.arch, 0).painter
    flat = torch.einsum("nchw,ncs->nshw", batch.mask, painter.read_styles(batch.photo, batch.mask))[:, :3]
    assert (flat - batch.photo).abs().mean() < (flat - batch.photo.flip(3)).abs().mean() * 0.8


def test_an_edit_changes_only_pixels_from_or_to_its_own_classes():
    loader = portrait_loader("--TRAIN_MASK", "--set", "model.blend=false")
    source, hat = loader.to_device(loader.read(1, range(8)), 0).source, 8
    style = F.pad(torch.ones(8, 8), (0, 16))
    probabilities = build_for_training(loader.arch, 0).generator(source, style)
    before, after = source.argmax(1), probabilities.argmax(1)
    assert torch.allclose(probabilities.sum(1), torch.tensor(1.0))
    assert (before != after).any()
    assert ((before == after) | (before == hat) | (after == hat)).all()


def test_modulation_equals_a_kernel_per_sample():
    layers = torch.nn.ModuleList([Modulation(4, 6), Conv(4, 5)]).double()
    (modulation, conv), random = layers, torch.Generator().manual_seed(0)
    for weight in (modulation.affine.weight, conv.weight):
        weight.data.normal_(generator=random)
    x, style = (torch.randn(*sizes, generator=random).double() for sizes in ((3, 4, 7, 7), (3, 6)))
    for image, scale, found in zip(x, 1 + modulation.affine(style), modulation(x, style, conv), strict=True):
        kernel = conv.weight * scale[:, None, None]
        kernel = kernel / kernel.square().sum((1, 2, 3), keepdim=True).sqrt()
        assert torch.allclose(F.conv2d(act(image), kernel, padding=1), found)


def test_split_style_shortens_all_groups_but_the_first():
    arch = portrait_loader("--SPLIT_STYLE", "--set", "model.style_dim=64").arch
    assert build_for_training(arch, 0).mapping(torch.ones(1, 16), torch.ones(1, 3).long()).shape == (
        1,
        64 + 16 + 16,
    )


def test_fan_passes_filtered_detail_only_where_the_kept_classes_are():
    generator = build_for_training(portrait_loader("--FAN", "--image_size", 32).arch, 0).generator
    photo, mask = torch.rand(1, 3, 32, 32), torch.zeros(1, 32, 32).long()
    mask[:, :8, :8] = portraits.CLASSES.index("mouth")
    content = generator.encode(photo, one_hot(mask, 9, photo.dtype))
    assert content.features.shape[2:] == (4, 4)
    assert [each.shape[2] for each in content.skips.values()] == [16, 8, 4]
    features, detail = generator.encoder[0](generator.stem(photo))[0, 0], content.skips[3][0, 0]
    assert torch.isclose(detail[1, 1], 9 * features[1, 1] - features[:3, :3].sum(), atol=1e-4)
    assert not detail[5:].any()
    assert not any("shortcut" in name for name in generator.decoder.state_dict())


def test_mean_iou_passes_over_absent_classes():
    assert mean_iou(np.array([[3, 1, 0], [0, 2, 0], [0, 0, 0]])) == pytest.approx((3 / 4 + 2 / 3) / 2)

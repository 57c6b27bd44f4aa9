"""Labels from tables and masks, and drawing edits of several groups."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ganshift.datasets.dataset import Images
from ganshift.datasets.labelling import UNLABELLED, AttributeTable, read_partition
from ganshift.datasets.sampler import MatchedSampler, Sampler
from ganshift.labels.groups import Groups
from ganshift.media import table_file
from ganshift.media.table_file import read_table
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from tests.support import dataset_of, draw_photos, tiny

CELEBA = ["Bald", "Bangs", "Eyeglasses", "Male", "Smiling", "Wearing_Earrings", "Wearing_Hat", "Young", "Big"]
IMAGES = ["a/1.jpg", "a/2.jpg", "b/3.png", "b/é.png"]
ROWS = [["file", "hat", "hair"], ["1.jpg", "1", "long"], ["2.jpg", "0", "Court é"], ["3.png", "0", "long"]]


def labels(path):
    table = AttributeTable(Path(path), IMAGES, quietly=False)
    columns = [table.column(name) for name in table.names]
    return {
        each.group.name: [each.group.values[at] if at >= 0 else None for at in each.values]
        for each in columns
    }


@given(
    separator=st.sampled_from(",;\t "),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from(
        [
            [],
            [["3"]],
            [["Our labels"], []],
            [["Our labels", "", ""]],
            [["Faces", "by", "us", "in 2024"], ["3"]],
        ]
    ),
    corner=st.sampled_from(["file", ""]),
    truths=st.sampled_from(
        [("0", "1"), ("-1", "1"), ("No", "YES"), ("FALSE", "True"), ("(1)", "1E+00"), ("0.0", "1.0")]
    ),
    naming=st.sampled_from(["{}", "{stem}", "00{stem}", "C:\\data\\{}", "{stem}.JPEG"]),
)
def test_a_table_reads_alike_however_it_is_saved(
    separator, encoding, line_end, above, corner, truths, naming
):
    body = [[naming.format(name, stem=name[0]), truths[int(hat)], hair] for name, hat, hair in ROWS[1:]]
    header = [corner, "hat", "hair"] if corner or separator != " " else ["hat", "hair"]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows([*above, header, *body, []])
    Path("table.csv").write_bytes(text.getvalue().encode(encoding))
    assert labels("table.csv") == {
        "hat": ["yes", "no", "no", None],
        "hair": ["long", "Court é", "long", None],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,hat\n1.jpg,1\n2.jpg,\n3.png,0\n", "line 3: the cell under 'hat' is empty"),
        ("file,hat\n1.jpg,1\n2.jpg,0\n1.jpg,0\n", "line 4: 1.jpg has hat=no here and yes above"),
        ("<!DOCTYPE html><title>Quota exceeded</title>", "line 1: this is a web page"),
        ("file,hat\n1.jpg,1\n2.jpg,1\n", "'hat' has 1 value"),
        ("file,hat\nx.jpg,yes\ny.jpg,no\n", "No row of table.csv names an image"),
        ("", "not a table"),
        ("file,hat\n1.jpg,1\n2.jpg,0,check this\n3.png,0\n", "line 3: 3 cells stand under 2"),
        (
            "file,hat\n1.jpg,1\n2.jpg,0\n3.png,#DIV/0!\né.png,1\n",
            "line 4: '#DIV/0!' stands in a column of yes",
        ),
        ("file,hat\n1.jpg,1\n2.jpg,NA\n3.png,0\n", "line 3: the cell under 'hat' is empty"),
        ("1.jpg,dog\n2.jpg,cat\n3.png,cat\n", "no header"),
        ('file,hat,note\n1.jpg,1,a\n2.jpg,0,"big\n3.png,0,c\n', "quote that is not closed"),
        ("no,id,hat\n1,3,a\n2,1,b\n3,2,b\n", "two columns could name the images"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place(text, message):
    Path("table.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        labels("table.csv")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "100", "1,000", "1.000"], ["1", "100", "1000", "1000"]),
        (["0.500", "1.000", "10", "10"], ["0.500", "1", "10", "10"]),
        (["1,000", "0,000"] * 2, ["yes", "no"] * 2),
    ],
)
def test_a_thousand_is_not_one(cells, values):
    Path("a.csv").write_text(
        "file;iso\n" + "".join(f"{name};{cell}\n" for name, cell in zip(IMAGES, cells, strict=True))
    )
    assert labels("a.csv") == {"iso": values}


def test_a_partition_does_not_contradict_itself():
    Path("a.csv").write_text("1.jpg,test\n2.jpg,val\n3.png,train\n")
    assert read_partition(Path("a.csv"), IMAGES).tolist() == [2, 1, 0, UNLABELLED]
    Path("a.csv").write_text("1.jpg,test\n2.jpg,val\n1.jpg,train\n")
    with pytest.raises(UserError, match=r"line 3.*another split"):
        read_partition(Path("a.csv"), IMAGES)


def test_row_numbers_are_not_taken_for_file_names():
    Path("table.csv").write_text(",file,hat\n1,3.png,1\n2,1.jpg,0\n3,2.jpg,0\n")
    assert labels("table.csv") == {"hat": ["no", "no", "yes", None]}


def test_an_unnamed_last_column_shifts_nothing():
    Path("table.csv").write_text("file,hat,\n1.jpg,1,a;b\n2.jpg,0,a;b\n3.png,0,a;c\n")
    assert labels("table.csv") == {"hat": ["yes", "no", "no", None]}


def test_rs_header_and_a_split_among_other_columns():
    Path("table.csv").write_text("split\that\n1.jpg\ttrain\t1\n2.jpg\tval\t0\n3.png\ttrain\t1\n")
    assert labels("table.csv")["hat"] == ["yes", "no", "yes", None]
    assert read_partition(Path("table.csv"), IMAGES).tolist() == [0, 1, 0, UNLABELLED]


def test_a_row_never_labels_its_namesake_in_another_folder():
    Path("table.csv").write_text("file,hat\nb/1.jpg,1\na/2.jpg,0\nb/3.png,1\n")
    assert labels("table.csv") == {"hat": [None, "no", "yes", None]}


def save(path, pixels=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.encode())).integers(256, size=(16, 16), dtype=np.uint8)
    Image.fromarray(noise if pixels is None else pixels).save(path)


@pytest.fixture
def celeba():
    """Image n has the attributes of n's bits, and every fourth pair is for validation or test."""
    rows = [
        f"{n:06}.jpg " + " ".join(f"{(n >> bit % 5 & 1) * 2 - 1:2}" for bit in range(9)) for n in range(64)
    ]
    for number in range(64):
        save(f"data/celeba/img_align_celeba/{number:06}.jpg")
    Path("data/celeba/list_attr_celeba.txt").write_text("\r\n".join(["64", " ".join(CELEBA) + " ", *rows]))
    parts = [0] * 32 + [1] * 24 + [2] * 8
    Path("data/celeba/list_eval_partition.txt").write_text(
        "".join(f"{n:06}.jpg {parts[n]}\n" for n in range(64))
    )


def test_celeba_is_read_as_published(celeba):
    dataset = dataset_of("--dataset", "celeba", "--attributes", "smiling", "--HAIR", "--gender")
    assert dataset.groups.as_dict() == {
        "Smiling": ["no", "yes"],
        "hair": ["no", "yes"],
        "gender": ["female", "male"],
    }
    assert sorted(dataset.held_out.paths) == [f"{n:06}.jpg" for n in range(32, 56)]
    by_number = {
        int(path[:6]): label
        for path, label in zip(dataset.train.paths, dataset.train.labels.tolist(), strict=True)
    }
    assert by_number == {n: [n >> 4 & 1, 1 - n % 2, n >> 3 & 1] for n in range(32)}


def test_which_groups_are_used(celeba, refused):
    def groups(*flags):
        return list(dataset_of("--dataset", "CelebA", *flags).groups.as_dict())

    assert groups() == ["gender", "eyeglasses", "hat"]
    assert groups("--ALL_ATTR") == CELEBA
    assert groups("--attributes", "Male", "--GENDER", "--BANGS", "--EARRINGS") == [
        "Male",
        "bangs",
        "earrings",
    ]
    assert "Did you mean 'Smiling'" in refused(*tiny("CelebA", "run", "--attributes", "Smilng"))
    assert "--ALL_ATTR" in refused(*tiny("CelebA", "run", "--set", "data.usual_attributes="))
    assert "needs semantic masks" in refused(*tiny("CelebA", "run", "--TRAIN_MASK"))


def test_a_sample_keeps_every_value(celeba):
    train = dataset_of("--dataset", "CelebA", "--DATASET_SAMPLED", 1).train
    assert len(train) <= 6
    assert [set(column) for column in train.labels.T] == [{0, 1}] * 3


def test_a_changed_label_is_noticed_on_resume(celeba, cli, refused):
    words = tiny("CelebA", "run", "--eval_every", 0)
    cli(*words, "--stop_at", 1)
    table = Path("data/celeba/list_attr_celeba.txt")
    table.write_text(table.read_text().replace("000000.jpg -1 -1 -1", "000000.jpg -1 -1  1"))
    assert "training files changed: 000000.jpg" in refused(*words)


def test_celeba_hq_is_read_as_published():
    top = "data/CelebAMask-HQ"
    upper = np.zeros((16, 16, 3), np.uint8)
    upper[:8] = 255
    for number in range(12):
        save(f"{top}/CelebA-HQ-img/{number}.jpg")
        save(f"{top}/CelebAMask-HQ-mask-anno/0/{number:05}_skin.png", np.full_like(upper, 255))
        save(f"{top}/CelebAMask-HQ-mask-anno/0/{number:05}_{('neck_l', 'hat')[number % 2]}.png", upper)
    rows = "".join(f"{number}.jpg  {number % 2 * 2 - 1} 1\n" for number in range(12))
    Path(f"{top}/CelebAMask-HQ-attribute-anno.txt").write_text(f"12\nWearing_Hat Young\n{rows}")
    for more in ([], ["--set", "data.labels=null"]):
        train = dataset_of("--dataset", "CelebA_HQ", "--HAT", "--TRAIN_MASK", *more).train
        masks = train.masks(np.arange(len(train)))
        assert train.labels[:, 0].tolist() == [int(path[:-4]) % 2 for path in train.paths]
        assert masks[:, 0, 0].tolist() == [14 if hat else 16 for hat in train.labels[:, 0]]
        assert (masks[:, 8:] == 1).all()


def test_cityscapes_is_read_as_published():
    for side, count in (("train", 6), ("val", 4), ("test", 2)):
        for number in range(count):
            name = f"{side}/ulm/ulm_{number:06}_000019"
            ids = np.full((16, 32), 7, np.uint8)
            ids[1, 16] = 24 if number % 2 else 7  # too small to survive shrinking
            save(f"data/cityscapes/leftImg8bit/{name}_leftImg8bit.png")
            save(f"data/cityscapes/gtFine/{name}_gtFine_labelIds.png", ids)
            save(f"data/cityscapes/gtFine/{name}_gtFine_color.png", ids + 100)
    dataset = dataset_of("--dataset", "Cityscapes", "--attributes", "people")
    assert (len(dataset.train), len(dataset.held_out)) == (6, 4)
    assert dataset.train.labels[:, 0].tolist() == [
        int(path.split("_")[1]) % 2 for path in dataset.train.paths
    ]


def test_ffhq_and_painters_are_read_as_published():
    lines = ["image_number,age_group,age_group_confidence,gender"]
    for number in range(12):
        save(f"data/ffhq/images1024x1024/00000/{number:05}.png")
        save(f"data/painters/images/images/{('Claude_Monet', 'Paul_Klee')[number % 2]}/{number}.jpg")
        lines.append(f"{number},20-29,1,{('female', 'male')[number % 2]}")
    Path("data/ffhq/ffhq_aging_labels.csv").write_text("\n".join(lines))
    train = dataset_of("--dataset", "FFHQ").train
    assert train.labels[:, 0].tolist() == [int(path[-9:-4]) % 2 for path in train.paths]
    assert dataset_of("--dataset", "painters").groups.names == ["Claude_Monet", "Paul_Klee"]


@pytest.mark.parametrize("name", ["CelebA", "CelebA_HQ", "FFHQ", "Cityscapes", "painters"])
def test_absent_data_says_where_to_get_it(refused, name):
    message = refused("--mode", "train", "--dataset", name)
    assert "https://" in message
    assert "data.root=FOLDER" in message


def test_targets_in_other_spellings():
    groups = Groups.of({"gender": ["female", "male"], "Wearing_Hat": ["no", "yes"], "hair": ["no", "yes"]})
    assert groups.parse("Male=yes, HAT = no,bald=yes") == {0: 1, 1: 0, 2: 0}
    assert groups.parse("hair") == {2: 1}


def test_edits_lift_rare_values_and_ask_for_nothing_impossible():
    bald, bangs, glasses = 0, 1, 2
    table = np.array([[0, 0, 0]] * 500 + [[1, 0, 0], [1, 0, 1]] * 5 + [[0, 1, 0]] * 200 + [[0, 1, 1]] * 10)
    draws = Sampler(table, 0, 4).draw(1, range(1500))
    own, first, second = table[draws.images].transpose(1, 0, 2)
    target = np.where(draws.edited, first, own)
    assert not (target[:, bald] & target[:, bangs]).any()
    assert (first == second)[draws.edited].all()
    assert min(own[:, glasses].mean(), target[:, glasses].mean()) > 1 / 6
    assert 0.5 < (draws.edited.sum(1) == 1).mean() < 0.9


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("2\nWearing Hat Male\na.jpg 1 -1\nb.jpg -1 1", "line 2"),
        ("Wearing Hat Male\na.jpg 1 0\nb.jpg 0 1", "line 1"),
        ("file Wearing Hat Male\na.jpg 1 -1\nb.jpg -1 1", "line 1"),
        ("Hat Male\na.jpg 1 -1\nb.jpg 1\nc.jpg 1 1", "line 3"),
        ("Hat,Male,\na.jpg,1,-1\nb.jpg,-1,1", "line 1"),
        ("Wearing Hat Male\n001 1 -1\n002 -1 1\n003 1 1", "line 1"),
        ("Profile,Hat,Male,\n001,1,1,-1\n002,1,-1,1\n003,1,1,1", "line 1"),
        ("sample Hat Male\n001 1 -1\n002 -1 1\n003 1 1", None),
        ("Hat,Male,\na.jpg,1,-1,\nb.jpg,-1,1,", None),
        ("Hat\tMale\t\na.jpg\t1\t-1\t\nb.jpg\t-1\t1\t", None),
        ("image_id Hat Male \na.jpg 1 -1\nb.jpg -1 1", None),
        ("file;Hat;Male;\na.jpg;1;-1;\nb.jpg;-1;1;", None),
    ],
)
def test_no_label_shifts_to_its_neighbour(text, outcome):
    (path := Path("labels.txt")).write_text(text)
    if outcome:
        with pytest.raises(UserError, match=outcome):
            read_table(path)
    else:
        table = read_table(path)
        assert table.rows[0].cells[table.columns.index("Hat")] == "1"
        assert table.rows[0].cells[table.columns.index("Male")] == "-1"


def test_a_table_past_the_column_limit_is_refused_unparsed(monkeypatch):
    def reader(lines, **_):
        return (pytest.fail("a line was parsed") for _ in lines)

    monkeypatch.setattr(table_file.csv, "reader", reader)
    (path := Path("labels.txt")).write_text(("1 " * 3000 + "\n") * 3)
    with pytest.raises(UserError, match="2,000 columns"):
        read_table(path)


def test_partners_agree_in_matched_columns_that_are_no_groups():
    random = np.random.default_rng(0)
    male = random.random((2000, 1)) < 0.4
    blond = (random.random((2000, 1)) < np.where(male, 0.12, 0.4)).astype(int)

    def agreeing(sampler):
        pairs = np.vstack(
            [each.images[:, :2] for each in (sampler.draw(1, range(100)), sampler.contrasts(0, range(100)))]
        )
        assert (blond[pairs[:, 0]] != blond[pairs[:, 1]]).mean() > 0.8
        return (male[pairs[:, 0]] == male[pairs[:, 1]]).mean()

    assert agreeing(MatchedSampler(blond, 0, 4)) < 0.7
    assert agreeing(MatchedSampler(blond, 0, 4, matched=male)) == 1


def test_a_rare_combination_is_not_drawn_again_and_again_for_the_sake_of_a_match():
    made_up = (np.arange(2000) < 1000).astype(int)[:, None]
    male = (np.arange(2000) >= 990)[:, None]
    partners = MatchedSampler(made_up, 0, 4, matched=male).contrasts(0, range(400)).images[:, 0]
    assert np.isin(partners, range(990, 1000)).mean() < 0.02


def test_matched_columns_follow_their_images_and_may_have_blanks(monkeypatch):
    for number in range(24):
        save(f"photos/{number}.png", np.full((16, 16), number, np.uint8))
    rows = [f"{n}.png,{n % 2},{('1', 'no', '', '1.0')[n // 2 % 4]}" for n in reversed(range(24))]
    Path("labels.csv").write_text("\n".join(["file,hat,Male", *rows]))
    warnings = []
    monkeypatch.setattr(log, "warning", warnings.append)

    def opened(matched):
        words = "--recipe", "photo", "--set", "data.labels=labels.csv", f"data.matched={matched}"
        return dataset_of("--dataset", "photos", "--image_size", 16, "--attributes", "hat", *words)

    train = (dataset := opened("gender,Young")).train
    assert train.matched.tolist() == [[(2, 1, 0, 2)[int(Path(each).stem) // 2 % 4]] for each in train.paths]
    assert not [each for each in warnings if "data.matched" in each]  # the default suits any table
    mistyped = opened("Mael")
    assert "'Mael', which is no column of data.labels. Did you mean 'Male'" in " ".join(warnings)
    assert mistyped.training_files() != dataset.training_files()


def test_a_value_with_two_examples_is_refused_by_its_column(refused):
    files = sorted(draw_photos(Path("d"), {"all": (120, 120, 120)}, 12).rglob("*.png"))
    Path("labels.csv").write_text(
        "file,wet\n" + "".join(f"{each.name},{int(at < 2)}\n" for at, each in enumerate(files))
    )
    message = refused(*tiny("d", "run", "--set", "data.labels=labels.csv"))
    assert "'wet=yes' has 2" in message
    assert "--load_size" not in message


def test_matching_images_have_the_target_and_otherwise_the_wanted_labels():
    labels = np.array([[1, 0], [0, 1], [1, 1], [1, 0], [1, 1]])
    images = Images(None, np.arange(5), list("abcde"), labels[:, :1], matched=labels[:, 1:])
    assert images.matching(np.array([[0, 1]] * 9), {0: 1}).tolist() == [2, 4, 0, 3]

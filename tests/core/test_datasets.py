"""A dataset as people really pack it gives the same images and labels as a clean one."""

import gzip
import io
import struct
import zipfile

import pytest

from greenfly.datasets.files import Archive, Folder
from greenfly.datasets.idx import unpacked
from greenfly.datasets.manifest import make_manifest
from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError
from greenfly.schemas.builtin import FLOWER_CNN, INCEPTION_V3
from greenfly.schemas.evaluation_requests import EvaluationRequest
from greenfly.settings import Settings
from tests.support.datasets import zipped
from tests.support.photos import jpeg, pixels_of

LITTER = ["__MACOSX/roses/._a.jpg", "roses/._a.jpg", ".DS_Store", "roses/Thumbs.db", "tulips/desktop.ini"]
CLEAN_TABLE = "file,label\na.jpg,rose\nb.jpg,tulip\n"


def manifest(names, table=None, model=FLOWER_CNN, **fields):
    files = names if isinstance(names, dict) else dict.fromkeys(names, b"")
    request = EvaluationRequest(model=model.name, seed=0, attacks=[], **fields)
    dataset = unpacked(Archive(io.BytesIO(zipped(files)), Settings()))
    return make_manifest(dataset, model, request, table and table.encode())


def labels(*arguments, **options):
    return {name.rpartition("/")[2]: label for name, label in manifest(*arguments, **options).images}


@pytest.mark.parametrize(
    "names",
    [
        ["rose/a.jpg", "tulip/b.jpg"],
        ["Roses/a.jpg", " TULIPS/b.jpg"],
        ["2/a.jpg", "04/b.jpg"],
        ["my data/test/roses/a.jpg", "my data/test/tulips/b.jpg", "my data/"],
        ["train/roses/a.jpg", "test/tulips/red/b.jpg"],
        ["roses\\a.jpg", "./tulips/b.jpg"],
        ["roses/a.jpg", "tulips/b.jpg", *LITTER],
    ],
)
def test_class_folders_give_labels(names):
    assert (labels(names), manifest(names).skipped) == ({"a.jpg": 2, "b.jpg": 4}, [])


def test_wordnet_ids_are_class_names():
    assert labels(["n01443537/a.JPEG", "tabby_cat/b.png"], model=INCEPTION_V3) == {"a.JPEG": 1, "b.png": 281}


@pytest.mark.parametrize(("folder", "label"), [("", None), ("photos/", None), ("1/", None), ("data/roses/", 2)])
def test_a_lone_folder_is_a_class_only_if_it_names_one(folder, label):
    assert manifest([f"{folder}a.jpg", f"{folder}b.jpg"]).images == [("a.jpg", label), ("b.jpg", label)]


def test_what_is_left_out_is_listed():
    found = manifest(["roses/a.jpg", "tulips/b.jpg", "stray.jpg", "docs/notes.txt"])
    assert [skipped.file for skipped in found.skipped] == ["docs/notes.txt", "stray.jpg"]


def test_a_limit_takes_from_each_class_in_turn():
    names = [f"{folder}/{index}.jpg" for folder in ("roses", "tulips") for index in range(5)]
    assert [label for _, label in manifest(dict.fromkeys(names, jpeg()), limit=4).images] == [2, 2, 4, 4]


@pytest.mark.parametrize(
    "table",
    [
        CLEAN_TABLE,
        "a.jpg,2\nb.jpg,4",
        "\ufeffFile Name;LABEL\r\nA.JPG;Rose\r\nb.jpg;Tulips\r\n",
        "sep=;\nfile;label\na.jpg;2,0\nb.jpg;4.0\n",
        "My labels,\nExported today,\n,\nfile,label\n\na.jpg,rose\n,\nb.jpg,tulip\n,\n",
        'label\tfile\n"rose"\t"a.jpg"\n tulip \t b.jpg \n',
        ",file,class,note\n0,a.jpg,rose,nice\n1,b.jpg,tulip,\n",
        "id,label\na,rose\nb,tulip\n",
        "path,label\nC:\\Users\\me\\a.jpg,rose\n./b.jpg,tulip\n",
        "file,label\ra.jpg,rose\ra.jpg,rose\rb.jpg,tulip\r",
        "a.jpg 2\nb.jpg   4\n",
        "rose a.jpg\ntulip b.jpg\n",
        "image,daisy,Rose,tulip,is_test\na.jpg,0,1.0,0,1\nb.jpg,0,0,1,1\n",
        "file;kind_rose;kind_tulip\na.jpg;True;False\nb.jpg;False;True\n",
        ",label\na.jpg,rose\nb.jpg,tulip\n",
        ",file,kind\n0,a.jpg,rose\n1,b.jpg,tulip\n",
        'file,label,note\na.jpg,rose,"two\nlines"\nb.jpg,tulip,\n',
    ],
)
def test_a_labels_table_gives_labels(table):
    inside = {"set/Labels.csv": table, "set/images/a.jpg": b"", "set/images/b.jpg": b""}
    assert labels(inside) == labels(["a.jpg", "b.jpg"], table) == {"a.jpg": 2, "b.jpg": 4}
    assert manifest(inside).skipped == []


def test_files_and_rows_without_a_partner_are_listed():
    found = manifest(["a.jpg", "c.jpg"], CLEAN_TABLE)
    assert (found.images, [skipped.file for skipped in found.skipped]) == ([("a.jpg", 2)], ["b.jpg", "c.jpg"])


@pytest.mark.parametrize(
    ("names", "table", "words"),
    [
        (["roses/a.jpg", "weeds/b.jpg"], None, "'weeds' matches no class"),
        (["roses/a.jpg", "roses/3/b.jpg", "tulips/c.jpg"], None, "more than one class"),
        (["notes.txt"], None, "no images"),
        (["a.jpg", "../b.jpg"], None, "escapes"),
        (["/etc/b.jpg"], None, "escapes"),
        (["a.jpg", "x\\..\\..\\b.jpg"], None, "escapes"),
        (["a.jpg", "./a.jpg"], None, "twice"),
        ({"a.jpg": b"", "one.csv": "a.jpg,1", "two.csv": "a.jpg,2"}, None, "Call one labels.csv"),
        ({"a.jpg": b"", "labels.csv": CLEAN_TABLE.encode("utf-16")}, None, "CSV UTF-8"),
        (["a.jpg"], "file,label\na.jpg,weed", "line 2.*no class 'weed'"),
        (["a.jpg"], "a.jpg,rose\na.jpg,tulip", "line 2.*another label"),
        (["a.jpg"], "a.jpg,1,2", "which column"),
        (["x/a.jpg", "y/a.jpg"], "a.jpg,rose", "Give its folder"),
        (["c.jpg"], CLEAN_TABLE, "names none"),
        (["a.jpg", "b.jpg"], 'file,label,note\na.jpg,rose,"nice\nb.jpg,tulip,\n', "line 2: a quote"),
        (["a.jpg", "b.jpg"], 'file,label\na.jpg,rose\n"b.jpg,tulip', "line 3: a quote"),
        (["a.jpg"], "file,rose,tulip\na.jpg,1,1", "both rose and tulip"),
        (["0.jpg", "1.jpg"], "0,1\n1,0\n", "which column holds the files"),
        (["a.jpg", "b.jpg"], "a.jpg,1\nb.jpg,5", "first_label"),
        (["1/a.jpg", "5/b.jpg"], None, "first_label"),
        (["a.jpg", "labels.json"], None, "labels.json looks like labels.*--unlabelled"),
        (["images/a.jpg", "annotations/all.csv"], None, "all.csv looks like labels"),
        ({"a.jpg": b"", "val.txt": "other.jpg 1"}, None, "val.txt looks like labels"),
        ({"a.jpg": b"", "val.txt": "a.jpg weed"}, None, "no class 'weed'"),
        ({"rose/a.jpg": b"", "tulip/b.jpg": b"", "x.csv": "file,stars\na.jpg,1"}, None, "different labels"),
        ({"t10k-images-idx3-ubyte": b"words", "t10k-labels-idx1-ubyte": b""}, None, "not an IDX file"),
    ],
)
def test_what_is_ambiguous_or_unsafe_is_refused_by_name(names, table, words):
    with pytest.raises(GreenflyError, match=words):
        manifest(names, table)


def named(classes):
    return ModelDescription(name="mine", summary="", input=FLOWER_CNN.input, classes=classes)


@pytest.mark.parametrize("first", [0, 1])
def test_a_class_named_by_a_number_is_not_taken_for_an_index(first):
    classes = sorted(str(number) for number in range(first, first + 12))
    expected = {f"{name}.x.jpg": index for index, name in enumerate(classes)}
    table = "".join(f"{name}.x.jpg,{name}\n" for name in classes)
    assert labels([f"{name}/{name}.x.jpg" for name in classes], model=named(classes)) == expected
    assert labels(list(expected), table, model=named(classes)) == expected


def test_first_label_moves_indices_but_not_names():
    expected = {"a.jpg": 0, "b.jpg": 4}
    assert labels(["1/a.jpg", "5/b.jpg"], first_label=1) == expected
    assert labels(["a.jpg", "b.jpg"], "a.jpg,1\nb.jpg,tulip", first_label=1) == expected


def test_unnamed_classes_get_the_line_that_names_them():
    with pytest.raises(GreenflyError, match=r'classes = \["cat", "dog"\]'):
        manifest(["dog/a.jpg", "cat/b.jpg"], model=named(["0", "1"]))


@pytest.mark.parametrize(
    "table", [",id,label\n0,1,4\n1,0,2\n", "Unnamed: 0,id,kind\n0,1,4\n1,0,2\n", "label,id\n4,1.0\n2,0.0\n"]
)
def test_row_numbers_and_lost_zeros_do_not_mix_up_the_files(table):
    assert labels(["000.jpg", "001.jpg"], table) == {"000.jpg": 2, "001.jpg": 4}


@pytest.mark.parametrize(
    "other",
    [
        {"sales.csv": "year,total\n2020,3\n"},
        {"credits.csv": "file,by\na.jpg,someone\n"},
        {"meta.csv": "file,width,height\na.jpg,3,4\n"},
        {"notes.txt": "a.jpg is blurred\n"},
        {"old.csv": "años;más".encode("cp1252")},
    ],
)
def test_an_unrelated_table_leaves_class_folders_alone(other):
    assert labels({"roses/a.jpg": b"", "tulips/b.jpg": b""} | other) == {"a.jpg": 2, "b.jpg": 4}


def test_of_several_tables_the_one_that_names_the_images_is_read():
    files = {"val/a b.jpg": b"", "train.txt": "c.jpg 1\n", "val.txt": "a b.jpg 3\n", "categories.csv": "1,daisy\n"}
    assert labels(files) == {"a b.jpg": 3}


def test_unlabelled_is_only_for_a_dataset_whose_labels_cannot_be_used():
    assert labels(["a.jpg", "labels.json"], unlabelled=True) == {"a.jpg": None}
    assert labels(["may/a.jpg", "june/b.jpg"], unlabelled=True) == {"a.jpg": None, "b.jpg": None}
    assert labels(["roses/a.jpg", "tulips/b.jpg"], unlabelled=True) == {"a.jpg": 2, "b.jpg": 4}


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_accents_survive_an_archive_without_the_utf8_flag(encoding):
    name = "pensée".encode(encoding)
    content = zipped(dict.fromkeys([f"{'x' * len(name)}/a.jpg", "iris/b.jpg"], b"")).replace(b"x" * len(name), name)
    assert Archive(io.BytesIO(content), Settings()).names == ["iris/b.jpg", "pensée/a.jpg"]
    assert named(["iris", "pense\u0301e"]).class_index("pensée") == 1


def test_idx_files_are_a_dataset():
    def idx(shape, values):
        return struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + bytes(values)

    files = {"train-images-idx3-ubyte": idx((1, 1, 1), [0]), "train-labels-idx1-ubyte": idx((1,), [0])}
    files |= {"t10k-images-idx3-ubyte.gz": gzip.compress(idx((2, 1, 2), [5, 6, 7, 8]))}
    files |= {"t10k-labels-idx1-ubyte.gz": gzip.compress(idx((2,), [4, 1]))}
    assert labels(files) == {"000000.png": 4, "000001.png": 1}
    dataset = unpacked(Archive(io.BytesIO(zipped(files)), Settings()))
    assert pixels_of(dataset.read("000001.png")).ravel().tolist() == [7, 8]


def test_an_archive_past_a_limit_is_refused():
    bomb = io.BytesIO()
    with zipfile.ZipFile(bomb, "w") as archive:
        archive.writestr("a.jpg", b"")
        archive.filelist[0].file_size = 2**30
    with pytest.raises(GreenflyError, match="expands to 1,024 MB"):
        Archive(bomb, Settings())
    with pytest.raises(GreenflyError, match="limit of 2 files"):
        Archive(io.BytesIO(zipped(dict.fromkeys("abc", b""))), Settings(max_dataset_files=2))
    with pytest.raises(GreenflyError, match="not a ZIP"):
        Archive(io.BytesIO(b"words"), Settings())


def test_a_folder_follows_links_but_not_in_circles(tmp_path):
    for folder in ("set/out", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.jpg").touch()
    (tmp_path / "set/roses").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert Folder(tmp_path / "set", leave_out=tmp_path / "set/out").names == ["roses/a.jpg"]

"""A dataset as people really pack it gives the same images and labels as a clean one."""

import io
import zipfile

import pytest

from greenfly.datasets.files import Archive, Folder
from greenfly.datasets.manifest import make_manifest
from greenfly.errors import GreenflyError
from greenfly.schemas.builtin import FLOWER_CNN, INCEPTION_V3
from greenfly.settings import Settings
from tests.support.datasets import zipped

LITTER = ["__MACOSX/roses/._a.jpg", "roses/._a.jpg", ".DS_Store", "roses/Thumbs.db", "tulips/desktop.ini"]
CLEAN_TABLE = "file,label\na.jpg,rose\nb.jpg,tulip\n"


def manifest(names, table=None, model=FLOWER_CNN, limit=None):
    files = names if isinstance(names, dict) else dict.fromkeys(names, b"")
    return make_manifest(Archive(io.BytesIO(zipped(files)), Settings()), model, table and table.encode(), limit)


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
    assert [label for _, label in manifest(names, limit=4).images] == [2, 2, 4, 4]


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
        (["a.jpg", "one.csv", "two.csv"], None, "labels.csv"),
        ({"a.jpg": b"", "labels.csv": CLEAN_TABLE.encode("utf-16")}, None, "CSV UTF-8"),
        (["a.jpg"], "file,label\na.jpg,weed", "line 2.*no class 'weed'"),
        (["a.jpg"], "a.jpg,rose\na.jpg,tulip", "line 2.*another label"),
        (["a.jpg"], "a.jpg,1,2", "which column"),
        (["x/a.jpg", "y/a.jpg"], "a.jpg,rose", "Give its folder"),
        (["c.jpg"], CLEAN_TABLE, "names none"),
    ],
)
def test_what_is_ambiguous_or_unsafe_is_refused_by_name(names, table, words):
    with pytest.raises(GreenflyError, match=words):
        manifest(names, table)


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

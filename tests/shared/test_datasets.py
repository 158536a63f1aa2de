import numpy as np
import pytest

from spanwise.datasets import Dataset, Item, load_dataset, write_dataset
from spanwise.errors import BadInput

MANIFEST = "file,label,group\n" + "".join(
    f"runs/{index}.csv,{'sain' if index % 2 else 'fissuré'},day{index // 4}\n"
    for index in range(40)
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs").mkdir()
    for index in range(40):
        (tmp_path / f"runs/{index}.csv").write_text("z (g)\n0.5\n-0.25\n")
    (tmp_path / "manifest.csv").write_text(MANIFEST, encoding="utf-8")
    (tmp_path / "dataset.toml").write_text('kind = "vibration"\nnormal = "sain"\nrate_hz = 50\n')
    return tmp_path


def test_a_fifth_of_the_groups_is_held_out_whatever_the_order_of_rows(folder):
    dataset = load_dataset(folder)
    test = {item.group for item in dataset.items if item.split == "test"}
    assert len(test) == 2
    assert not test & {item.group for item in dataset.items if item.split == "train"}
    header, *rows = MANIFEST.splitlines()
    (folder / "manifest.csv").write_text("\n".join([header, *rows[::-1]]), encoding="utf-8")
    assert set(load_dataset(folder).items) == set(dataset.items)


def test_records_take_the_data_sets_rate(folder):
    dataset = load_dataset(folder)
    record = dataset.read(dataset.items[0])
    assert (record.rate_hz, record.units) == (50, ("g",))
    assert np.array_equal(record.samples, [[0.5, -0.25]])


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.replace(",", ";").replace("\n", "\r\n").encode(),
        MANIFEST.replace(",", "\t").encode(),
        MANIFEST.replace("/", "\\").replace(",", ", ").encode("utf-8-sig"),
        ("Pier 3\n\n" + MANIFEST.replace("file,label", "File ,LABEL") + ",,\n").encode(),
    ],
    ids=["windows", "tabs", "typed", "title"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(folder, saved):
    clean = load_dataset(folder)
    (folder / "manifest.csv").write_bytes(saved)
    assert load_dataset(folder) == clean
    assert clean.labels == ("fissuré", "sain")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("runs/0.csv,sain,a,train\nruns/99.csv,sain,b,test", "line 3: there is no file"),
        ("runs/0.csv,sain,a,train\nruns/0.csv,sain,b,test", "listed twice"),
        ("runs/0.csv,sain,a,train\nruns/1.csv,sain,a,test", "both train and test"),
        ("runs/0.csv,sain,a,train\nruns/1.csv,sain,b,other", "train, val or test"),
        ("runs/0.csv,sain,a,train\nruns/1.csv,,b,test", "no label"),
        ("runs/0.csv,sain,a,train\nruns/1.csv,Sain,b,test", "differ only in case"),
        ("runs/0.csv,good,a,train", "normal is 'sain'"),
        ("", "no rows"),
    ],
)
def test_a_faulty_manifest_is_refused_with_its_cause(folder, rows, message):
    (folder / "manifest.csv").write_text(f"file,label,group,split\n{rows}\n")
    with pytest.raises(BadInput, match=message):
        load_dataset(folder)


def test_class_folders_need_no_manifest_and_a_rare_class_is_on_both_sides(tmp_path):
    for label, count in (("crack", 2), ("sound", 10)):
        (tmp_path / label).mkdir()
        for name in [*(f"{index}.JPG" for index in range(count)), "._0.JPG", "notes.txt"]:
            (tmp_path / label / name).write_bytes(b"photo")
    dataset = load_dataset(tmp_path)
    assert (dataset.kind, len(dataset.items)) == ("images", 12)
    assert [i.label for i in dataset.items if i.split == "test"] == ["crack", "sound", "sound"]
    assert dataset.read(dataset.items[0]).data == b"photo"


def test_a_manifest_that_is_not_utf8_needs_its_encoding(folder):
    clean = load_dataset(folder)
    (folder / "manifest.csv").write_bytes(MANIFEST.encode("cp1252"))
    with pytest.raises(BadInput, match=r"dataset\.toml's encoding"):
        load_dataset(folder)
    with (folder / "dataset.toml").open("a") as file:
        file.write('encoding = "cp1252"\n')
    assert load_dataset(folder) == clean


def test_records_take_the_data_sets_options(folder):
    (folder / "runs/0.csv").write_bytes("应变\n0.5\n".encode("gbk"))
    dataset = load_dataset(folder)
    with pytest.raises(BadInput, match=r"records\.encoding"):
        dataset.read(dataset.items[0])
    with (folder / "dataset.toml").open("a") as file:
        file.write('[records]\nencoding = "gbk"\n')
    write_dataset(folder, load_dataset(folder))
    assert load_dataset(folder).read(dataset.items[0]).channels == ("应变",)


def photos(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"photo")
    return folder


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "train", "val": "test"},
        {"Training": "train", "Testing": "test"},
        {"train": "train", "valid": "train", "test": "test"},
    ],
)
def test_folders_of_a_split_are_never_labels(tmp_path, splits):
    photos(tmp_path, *(f"{part}/{label}/0.png" for part in splits for label in ("crack", "sound")))
    dataset = load_dataset(tmp_path)
    assert dataset.labels == ("crack", "sound")
    assert {item.path.parts[-3]: item.split for item in dataset.items} == splits


def test_a_class_may_be_named_train(tmp_path):
    assert load_dataset(photos(tmp_path, "train/0.png", "clear/0.png")).labels == ("clear", "train")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["crack/0.png", "sound/0.png", "spalling/0.bmp"], "neither JPEG nor PNG"),
        (["a/0.csv", "b/0.csv", "c/0.h5"], "'c' would be lost"),
        (["train/0.png", "test/0.png"], "not in SPLIT/CLASS"),
        (["train/a/0.png", "test/a/0.png", "extra/a/0.png"], "not in SPLIT/CLASS"),
        (["images/0.png", "masks/0.png"], "do not look like classes"),
        (["photos/crack/0.png", "photos/sound/0.png"], "do not look like classes"),
    ],
)
def test_folders_that_would_lose_or_invent_a_class_are_refused(tmp_path, names, message):
    with pytest.raises(BadInput, match=message):
        load_dataset(photos(tmp_path, *names))


def test_what_is_written_loads_back(folder):
    items = tuple(
        Item(folder.resolve() / f"runs/{index}.csv", None, f"quake {index}", "pier, 3", split)
        for index, split in enumerate(["train", "test"])
    )
    dataset = Dataset("quakes", "response", items, None, ("ground",), ("deck",), 50, True)
    write_dataset(folder, dataset)
    assert load_dataset(folder) == dataset

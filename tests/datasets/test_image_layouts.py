"""The `images` kind reads folders, lists and tables as they lie, or says why it cannot."""

import json
import shutil
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from doc_support import ROOT, blocks
from image_support import BACKBONE, make_weights, write_images
from record_support import planned
from study.core.errors import SettingError
from study.datasets.images.kind import Images


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def read(path, **settings):
    return Images(path=path, **settings).load()


def labels(files):
    return {name: dict(Counter(domain.y.tolist())) for name, domain in files.items()}


def splits(domain):
    return dict(Counter(domain.splits.tolist()))


def content(files):
    return {name: domain.fingerprint for name, domain in files.items()}


def left_out(files):
    return {(group.domain, group.reason): list(group.names) for group in files.left_out}


def write_list(file, paths, numbers=None):
    """Label each image by its folder, in alphabetical order unless `numbers` says otherwise."""
    folders = [path.split("/")[-2] for path in paths]
    numbers = numbers or {name: i for i, name in enumerate(sorted(set(folders)))}
    file.write_text("".join(f"{p} {numbers[f]}\n" for p, f in zip(paths, folders, strict=True)))
    return file


def vlcs(root):
    for path in write_images(root, "{CALTECH,SUN}/{train,crossval,test}/{0,1}/{1,2}.jpg"):
        domain, split, label, name = path.split("/")
        (full := root / domain / "full" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(root / path, full / f"{split}_{name}")


def domain_net(root):
    for domain in ("clipart", "real"):
        for split, names in (("train", "{1,2}"), ("test", "3")):
            paths = write_images(root, f"{domain}/{{axe,bat}}/{names}.jpg")
            write_list(root / f"{domain}_{split}.txt", paths)


def visda(root):
    for domain in ("train", "validation"):
        paths = write_images(root / domain, f"{{bus,train}}/{domain}_{{1,2,3}}.png")
        write_list(root / domain / "image_list.txt", paths)
    paths = write_images(root / "test", "trunk0{1,2}/{1,2}.jpg")
    (root / "test/image_list.txt").write_text("\n".join(paths))


def camelyon(root):
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for center in range(5):
        for i in range(4):
            name = f"patient_00{center}_node_4"
            write_images(root, f"patches/{name}/patch_{name}_x_{i}_y_96.png")
            lines.append(f"{len(lines) - 1},00{center},4,{i},96,{i % 2},0,{center},{i // 3}")
    (root / "metadata.csv").write_text("\n".join(lines))


def iwildcam(root):
    lines = [",split,location_remapped,y,category_id,filename,image_id"]
    for place, split in enumerate(("train", "id_val", "id_test", "val", "test")):
        for i in range(4):
            write_images(root, f"train/{split}-{i}.jpg")
            lines.append(f"{len(lines)},{split},{place},{i % 2},{7 * i},{split}-{i}.jpg,{i}")
    (root / "metadata.csv").write_text("\n".join(lines))


def test_vlcs_is_read_from_full_or_from_the_splits_named(root):
    vlcs(root)
    full = read(root)
    assert labels(full) == {"CALTECH": {"0": 6, "1": 6}, "SUN": {"0": 6, "1": 6}}
    assert (splits(full["SUN"]), full.cautions) == ({"full": 12}, [])
    assert len(left_out(full)["SUN", "of splits for which full stands"]) == 12
    assert content(read(root, splits=["train", "crossval", "test"])) == content(full)
    assert splits(read(root, splits=["val", "test"])["SUN"]) == {"validation": 4, "test": 4}
    assert set(labels(read(root, splits="none"))["SUN"]) == {"train", "crossval", "test", "full"}
    with pytest.raises(SettingError, match=r"names tset, which is not a split\. Did you mean test"):
        read(root, splits=["train", "tset"])
    (root / "SUN/full/0/test_1.jpg").unlink()
    assert "full of SUN is read. It has 11 files, but the others have 12" in read(root).cautions[0]


@pytest.mark.parametrize(
    "layout",
    [
        "{art,photo}/{train,test}/{cat,dog}",
        "{train,test}/{art,photo}/{cat,dog}",
        "outer/{Train,Test}/{art,photo}/images/{cat,dog}",
        "{art,photo}_{train,test}/{cat,dog}",
        "{art,photo}/{cat,dog}/{train,test}",
    ],
)
def test_splits_at_any_level(root, layout):
    paths = write_images(root, layout + "/{1,2}.png")
    art = [path for path in paths if "art" in path and "cat" in path]
    shutil.copy(root / art[0], (root / art[-1]).with_name("copy.png"))
    files = read(root)
    assert labels(files) == {"art": {"cat": 4, "dog": 4}, "photo": {"cat": 4, "dog": 4}}
    assert splits(files["art"]) == {"train": 4, "test": 4}
    assert [group.reason for group in files.left_out] == ["that another split has too"]
    assert all("test" in row.lower() for row in read(root, splits=["test"])["photo"].rows)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (["{train,test}/{a,b}"], {"test": "a b", "train": "a b"}),
        (["train/x/{a,b}", "test/y/{a,b}"], {"test": "a b", "train": "a b"}),
        (["train/a/car1", "train/b/car2", "val/{a,b}"], {"train": "a b", "val": "a b"}),
        (["{x_train,y_test}/{a,b}"], {"x_train": "a b", "y_test": "a b"}),
        (["x/{bus,train}", "y/train"], {"x": "bus train", "y": "train"}),
        (["x/train/{a,b}", "y/test"], {"x": "a b", "y": ""}),
        (["{x,y}/{a,b}", "y/unlabeled"], {"x": "a b", "y": " a b"}),
        (["x/{a,b}", "y/unlabeled"], {"x": "a b", "y": ""}),
        (["x/{a,b}", "y/Unlabelled/{day,night}"], {"x": "a b", "y": ""}),
        (["x/{a,b}", "y/trunk0{1,2}"], {"x": "a b", "y": ""}),
        (["{x,y}/part{1,2}"], {"x": "part1 part2", "y": "part1 part2"}),
    ],
)
def test_names_that_are_not_splits_or_not_classes(root, layout, expected):
    write_images(root, *(f"{folders}/1.png" for folders in layout))
    assert {name: " ".join(sorted(y)) for name, y in labels(read(root)).items()} == expected


@pytest.mark.parametrize(
    "layout",
    [
        ["{x,y}/{train,test}"],
        ["{x,y}/{train,query}/{a,b}"],
        ["{train,extra}/{x,y}/{a,b}"],
        ["{train,test}/x/{a,b}", "{train,test}/y/{c,d}"],
        ["{x,x_test,y}/{a,b}"],
    ],
)
def test_ambiguous_folders_name_the_key_that_settles_them(root, layout):
    paths = write_images(root, *(f"{folders}/1.png" for folders in layout))
    with pytest.raises(SettingError, match=r"^splits is needed.* splits: none"):
        read(root)
    assert set(read(root, splits="none")) == {path.split("/")[0] for path in paths}


def test_splits_that_the_data_lacks_are_refused(root):
    write_images(root, "{train,test}/{a,b}/1.png")
    with pytest.raises(SettingError, match="the data has no splits"):
        read(root, splits=["train"])


def test_lists_of_splits(root):
    domain_net(root)
    files = read(root, lists=root)
    assert content(files) == content(read(root))
    assert (list(files), splits(files["real"])) == (["clipart", "real"], {"train": 4, "test": 2})
    tests = read(root, lists=root / "*_test.txt")
    assert content(read(root, lists=root, splits=["test"])) == content(tests)
    assert len(left_out(tests)["real", "that no line names"]) == 4
    named = {name: tuple(root.glob(f"{name}_*.txt")) for name in files}
    assert content(read(root, lists=named, splits=["test"])) == content(tests)
    assert len(read(root, lists=root, splits="none")) == 4
    pair = (root / "clipart_train.txt", root / "real_test.txt")
    assert list(read(root, lists=pair)) == ["clipart_train", "real_test"]
    (root / "real_test.txt").rename(root / "real_query.txt")
    assert "real and real_query are read as two domains" in read(root, lists=root).cautions[0]


def test_the_lists_of_visda_are_domains_and_start_at_their_own_folder(root):
    visda(root)
    lists = {name: root / name / "image_list.txt" for name in ("train", "validation", "test")}
    assert content(read(root, lists=lists)) == content(read(root))
    for name in ("train", "validation"):
        paths = [str(path.relative_to(root)) for path in (root / name).glob("*/*.png")]
        write_list(root / f"{name}.txt", paths)
    assert labels(read(root, lists=root))["validation"] == {"bus": 3, "train": 3}


@pytest.mark.parametrize("layout", ["{x,y}", "all/{x,y}/{train,test}", "{train,test}/{x,y}"])
def test_one_list_for_all_domains(root, layout):
    paths = write_images(root, layout + "/{a,b}/{1,2}.png")
    files = read(root, lists=write_list(root / "all.txt", paths))
    assert (list(files), content(files)) == (["x", "y"], content(read(root)))
    assert (files["x"].splits is None) == ("train" not in layout)


def test_lists_whose_lines_give_the_domain(root):
    paths = write_images(root, "{x,y}/{a,b}/{1,2}.png")
    write_list(root / "train.txt", paths[::2]), write_list(root / "test.txt", paths[1::2])
    with pytest.raises(SettingError, match=r"splits of x, y.* set splits: \[test, train\]"):
        read(root, lists=root)
    assert splits(read(root, lists=root, splits=["train", "test"])["y"]) == {"train": 2, "test": 2}
    with pytest.raises(SettingError, match="a, b have one label each"):
        read(root, lists=write_list(root / "x.list", paths[:4]))
    lines = [f"{path} {int('/b/' in path)} site{path[-5]}" for path in paths]
    (root / "all.list").write_text("\n".join(lines))
    counts = {"a": 2, "b": 2}
    assert labels(read(root, lists=root / "all.list")) == {"site1": counts, "site2": counts}


def test_lists_with_more_folders_than_labels_must_number_alike(root):
    x, y = write_images(root, "x/{cat,dog,puppy}/1.png"), write_images(root, "y/{cat,dog}/1.png")
    write_list(root / "x.txt", x, {"cat": 0, "dog": 1, "puppy": 1})
    write_list(root / "y.txt", y, {"cat": 0, "dog": 1})
    expected = {"x": {"0": 1, "1": 2}, "y": {"0": 1, "1": 1}}
    assert labels(agreeing := read(root, lists=root)) == expected
    write_list(root / "y.txt", y, {"cat": 1, "dog": 0})
    with pytest.raises(SettingError, match=r"y\.txt:1 gives the class cat the label 1, and x\.txt"):
        read(root, lists=root)
    mended = read(root, lists=root, shifted_labels=True, class_map={"y": {0: 1, 1: 0}})
    assert content(mended) == content(agreeing)


def test_one_number_for_different_folders_is_warned_of(root):
    write_list(root / "x.txt", write_images(root, "x/{cat,dog}/1.png"))
    write_list(root / "y.txt", write_images(root, "y/{cat,fox}/1.png"))
    assert "1 is dog in x and fox in y" in read(root, lists=root).cautions[0]


def test_every_file_that_is_not_used_is_reported(root):
    write_images(root, "{x,y}/{a,b}/1.png", "x/loose.png", "logo.png", "y/c/1.heic", "z/a/1.avif")
    write_images(root, "x/a/2.jp2", "lists/x.txt", "w.zip", "x.zip", "x/a/{.DS_Store,Thumbs.db}")
    (root / "x/d").mkdir()
    files = read(root)
    assert left_out(files) == {
        ("", "outside the class folders"): ["logo.png"],
        ("", "ending in .txt"): ["lists/x.txt"],
        ("", "ending in .avif"): ["z/a/1.avif"],
        ("", "ending in .zip"): ["w.zip", "x.zip"],
        ("x", "outside the class folders"): ["x/loose.png"],
        ("x", "ending in .jp2"): ["x/a/2.jp2"],
        ("y", "ending in .heic"): ["y/c/1.heic"],
    }
    lost = ["z has only files ending in .avif", "w.zip is not read", "x/d is empty", "y/c has only"]
    assert all(part in caution for part, caution in zip(lost, files.cautions, strict=True))
    shutil.rmtree(root / "y")
    with pytest.raises(SettingError, match=r"no two domains.*z has only files ending in \.avif"):
        read(root)


def test_an_image_of_the_target_is_left_out_of_the_sources(root):
    write_images(root, "{x,y,z}/{a,b}/{1,2,3}.png")
    shutil.copy(root / "x/a/1.png", root / "y/a/same.png")
    Image.open(root / "x/b/1.png").save(root / "y/b/saved again.bmp")
    files, kind = read(root), Images(path=root, target="y")
    (caution,) = kind.cautions(files)
    assert "leaves out 2 rows of x, such as x/" in caution and "duplicates: keep" in caution
    data = kind.build(files, 0)
    used = {files.paths[i] for i in np.r_[data.train.x[:-8, 0], data.validation.x[:, 0]]}
    assert len(used) == 10 and not used & {str(root / "x/a/1.png"), str(root / "x/b/1.png")}
    assert not Images(path=root, target="z").cautions(files)


def test_a_list_that_gives_an_image_two_labels_names_all_and_offers_a_key(root):
    for domain in "xy":
        paths = write_images(root, f"{domain}/{{a,b}}/{{1,2,3}}.png")
        write_list(root / f"{domain}.txt", paths)
    with (root / "y.txt").open("a") as file:
        file.write("y/a/1.png 1\ny/b/2.png 0\ny/b/3.png 1\n")
    with pytest.raises(
        SettingError, match=r"2 images more than one label.*duplicates: keep"
    ) as error:
        read(root, lists=root)
    assert str(error.value).split("\n  ")[1:] == [
        "y/a/1.png: 0 at y.txt:1, 1 at y.txt:7",
        "y/b/2.png: 1 at y.txt:5, 0 at y.txt:8",
    ]
    assert labels(read(root, lists=root, duplicates="keep"))["y"] == {"a": 4, "b": 4}


def test_class_folders_stay_as_they_are_written(root):
    write_images(root, "x/{A,B}/1.png", "y/{a,b}/1.png")
    assert labels(read(root))["y"] == {"A": 1, "B": 1}
    write_images(root, "y/A/1.png")
    with pytest.raises(
        SettingError, match=r"^letter_case is needed.* in y include both 'A' and 'a'"
    ):
        read(root)
    assert labels(read(root, letter_case="keep"))["y"] == {"A": 1, "a": 1, "b": 1}
    assert labels(read(root, letter_case="ignore"))["y"] == {"A": 2, "B": 1}


def test_a_table_of_images_may_have_groups(root):
    paths = write_images(root, "{x,y}/{a,b}/{1,2,3,4}-{1,2}.png")
    rows = [f"{path},{path[0]},{path[2]},{path[:5]}" for path in paths]
    (table := root / "t.csv").write_text("\n".join(["path,domain,label,slide", *rows]))
    files = read(table, group="slide")
    held_out = Images(path=table, target="y", group="slide").build(files, 0).validation.x[:, 0]
    assert len(held_out) == 2 and len({files.paths[i][:-6] for i in held_out}) == 1


def test_damaged_images_are_all_named_and_can_be_skipped(root):
    paths = write_images(root, "{x,y,z}/{a,b}/{1,2}.png")
    damaged = ["x/a/2.png", "y/b/1.png", "y/b/2.png", *paths[8:]]
    for path in damaged[1:]:
        (root / path).write_text("not found")
    (root / damaged[0]).write_bytes((root / damaged[0]).read_bytes()[:45])
    for _ in range(2):  # The second time, the sound images are in the cache.
        with pytest.raises(SettingError, match=r"7 images .* skip_damaged: true") as raised:
            read(root)
        assert [line.split(":")[0].strip() for line in str(raised.value).split("\n")[1:]] == damaged
    lists = {
        "x": write_list(root / "x.txt", paths[:4]),
        "y": write_list(root / "y.txt", paths[4:8]),
    }
    with pytest.raises(SettingError, match=r"y/b/1\.png \(y\.txt:3\): not an image"):
        read(root, lists=lists)
    files = read(root, skip_damaged=True)
    assert left_out(files)["y", "that cannot be read"] == damaged[1:3]
    assert "y with the label b" in files.cautions[0] and "z can be read" in files.cautions[1]
    for path in damaged:
        (root / path).unlink()
    assert content(files) == content(read(root))


@pytest.mark.parametrize("form", ["csv", "semicolons", "parquet", "embedded"])
def test_a_table_gives_the_same_runs_as_folders(root, form):
    paths = write_images(root, "{NA,y}/{train,val}/{Big cat,dog}/{1,2}.png")
    header = ("Domain", "split", "label", "file_name")
    rows = [dict(zip(header, [*path.split("/")[:3], path], strict=True)) for path in paths]
    stored = {}
    if form == "embedded":
        for row in rows:
            row["image"] = {"bytes": (root / row.pop("file_name")).read_bytes(), "path": None}
            row["label"] = int(row["label"] == "dog")
        features = {"label": {"_type": "ClassLabel", "names": ["Big cat", "dog"]}}
        stored = {"huggingface": json.dumps({"info": {"features": features}})}
    if form in ("csv", "semicolons"):
        lines = map(("," if form == "csv" else ";").join, [header, *map(dict.values, rows)])
        (table := root / "t.csv").write_text("\n".join(lines))
    else:
        table = root / "t.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=stored), table)
    files = read(table)
    assert content(files) == content(read(root)) == content(read(root, lists=table))
    assert splits(files["NA"]) == {"train": 4, "validation": 4}
    assert content(read(table, splits=["val"])) == content(read(root, splits=["val"]))


def test_numbers_in_a_table(root):
    write_images(root, "00{1,2,3,4,5}.png")
    rows = ["id,y,site,fold", "001,1.0,1,0", "002,NA,1,0", "003,0,2,0", "004,,2,0", "005,1,2,1"]
    (root / "t.csv").write_text("\n".join([*rows, rows[1]]))
    files = read(root / "t.csv", image="{id}.png", domain="site", split="fold", splits=[0])
    assert labels(files) == {"1": {"1": 1, "": 1}, "2": {"0": 1, "": 1}}
    assert left_out(files) == {("2", "of splits that are not read"): ["005.png"]}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("path,y,site\n1.png,0,a", {}, "domain is needed.* path, y, site"),
        ("path,y,label,domain\n1.png,0,0,a", {}, "label is needed.* y, label"),
        ("path,y,domain\n1.png,0,a", {"image": "{pth}"}, "names pth.*Did you mean path"),
        ("path,y,domain\n3.png,0,a\n4.png,0,b", {}, r"2 paths with no file.*4\.png \(t\.csv:3\)"),
        ("path,y,domain\n1.png,0,a\n1.png,1,a\n2.png,0,b", {}, "1 image more than one label"),
        ("path,y,domain\n1.png,0,a\n2.png,0", {}, r"t\.csv:3 with 2 cells"),
        ("path,y,domain\n1.png,0,a\n2.png,0,", {}, r"t\.csv:3\. Give every row a domain"),
        ("path,y,domain\n1.png,0.5,a\n2.png,0,b", {}, r"'0\.5'.* task: regression"),
        ("path,y,domain\n1.png,0,a\n2.png,1,a", {}, "only the domain a"),
        ("path,y,domain", {}, "gives no domain"),
    ],
)
def test_a_bad_table_is_refused(root, text, settings, message):
    write_images(root, "{1,2}.png")
    (root / "t.csv").write_text(text)
    with pytest.raises(SettingError, match=message):
        read(root / "t.csv", **settings)


_PUBLIC = {
    "office31": (
        lambda root: write_images(root, "{amazon,dslr}/images/{back_pack,bike}/frame_{1,2}.jpg"),
        {"dslr": ["amazon"]},
        {"back_pack": 2, "bike": 2},
    ),
    "OfficeHomeDataset_10072016": (
        lambda root: write_images(root, "{Art,Real World}/{Alarm_Clock,Bed}/{1,2}.jpg", "a.csv"),
        {"Art": ["Real World"], "Real World": ["Art"]},
        {"Alarm_Clock": 2, "Bed": 2},
    ),
    "VLCS": (vlcs, {"CALTECH": ["SUN"], "SUN": ["CALTECH"]}, {"0": 6, "1": 6}),
    "DomainNet": (domain_net, {"clipart": ["real"], "real": ["clipart"]}, {"axe": 3, "bat": 3}),
    "visda": (visda, {"validation": ["train"]}, {"bus": 3, "train": 3}),
    "camelyon17_v1.0": (camelyon, {"2": ["0", "3", "4"]}, {"0": 2, "1": 2}),
    "iwildcam_v2.0": (iwildcam, {"test": ["train"]}, {"0": 2, "1": 2}),
}


@pytest.mark.parametrize("name", _PUBLIC)
def test_the_study_files_of_the_public_data_sets(tmp_path, name):
    write, sources_by_target, classes = _PUBLIC[name]
    write(tmp_path / name)
    studies = [block for block in blocks(ROOT / "docs/data.md", "yaml") if "kind: images" in block]
    (text,) = [block for block in studies if f"path: {name}" in block]
    weights = make_weights(tmp_path / "w.safetensors")
    small = (f"data.backbone={BACKBONE}", f"data.weights={weights}", "data.size=32")
    used = {}
    for run in planned(tmp_path, text, "seeds=1", *small).runs:
        data = run.configuration.data
        *sources, target = data.settings.in_use(data.files)
        used[target] = sources
        assert all(labels(data.files)[domain] == classes for domain in [*sources, target])
        assert not data.cautions
    assert used == sources_by_target


def test_a_table_of_images_in_another_encoding(root):
    write_images(root, "{1,2}.png")
    (table := root / "t.csv").write_text("path;y;domain\n1.png;Bär;a\n2.png;Bär;b", "cp1252")
    with pytest.raises(SettingError, match="give its encoding"):
        read(table)
    assert labels(read(table, encoding="cp1252"))["b"] == {"Bär": 1}

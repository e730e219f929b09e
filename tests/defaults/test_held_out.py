"""Training draws nothing that is held out, unless that is asked for."""

import json
import shutil

import polars as pl
import pytest

import indexer
import loader
from indexer import FramedexError, Source
from indexer.exports.coco import export_coco
from loader import recipes
from tests.datasets import box_lines, moving_boxes, write_davis, write_got10k, write_image, write_lasot, write_text
from tests.defaults.inputs import CO3D, drawn, write_classes, write_coco, write_table
from tests.readers.samples import SAMPLES


def splits_of(index):
    return dict(index.sequences.select("sequence", "split").collect().rows())


def got10k(root):
    return write_got10k(root, {"a": 2, "b": 2})


def coco(root):
    return write_coco(root, "train", ["a.jpg", "b.jpg"])


def coco_2017(root):
    return write_coco(root, "instances_train2017", ["a.jpg", "b.jpg"])


def lasot(root):
    return write_lasot(root, {"a-2": 2, "b-2": 2})


@pytest.mark.parametrize(
    ("write", "held_as", "split"),
    [
        (got10k, "val", "train"),
        (coco, "test", "train"),
        (coco_2017, "test", "instances_train2017"),
        (lasot, "val", "training_set"),
    ],
)
def test_a_users_list_holds_sequences_out_of_the_datasets_own_lists(tmp_path, write, held_as, split):
    kept, held = ("a-2", "b-2") if write is lasot else ("a", "b")
    source = Source(write(tmp_path / "data"), lists={held_as: write_text(tmp_path / "held.txt", held)})
    index = indexer.build(tmp_path / "index", source)
    assert drawn(index, split=split) == {kept}
    assert (drawn(index, split=held_as), drawn(index, split="all")) == ({held}, {kept, held})
    assert set(indexer.mine(index, splits=split).items.collect()["sequence"]) == {kept}
    for splits, expected in (([split], {kept}), ([], {kept, held})):
        export_coco(index, tmp_path / "out.json", splits=splits)
        content = json.loads((tmp_path / "out.json").read_text())
        assert {each["name"] for each in content["videos"] or content["images"]} == expected


def test_lasot_without_lists_holds_out_its_published_test_videos(tmp_path, framedex):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2, "cat-2": 2, "zebra-17": 2, "atv-1": 2})
    for name in ("training_set.txt", "testing_set.txt"):
        (root / name).unlink()
    assert "authors hold them out" in framedex("build", tmp_path / "index", root).out
    assert drawn(indexer.open(tmp_path / "index")) == {"cat-2"}
    write_text(root / "training_set.txt", "cat-1")
    assert drawn(indexer.build(tmp_path / "index")) == {"cat-1", "cat-2"}
    mine = {"train": write_text(tmp_path / "mine.txt", "zebra-17")}
    assert drawn(indexer.build(tmp_path / "index", Source(root, lists=mine))) == {"cat-1", "cat-2", "zebra-17"}


def test_every_published_test_video_of_lasot_is_known(real, tmp_path):
    names = (real.parent / "expected/lasot_test_names.txt").read_text().split()
    everything = {f"{name.rpartition('-')[0]}-{number}" for name in names for number in range(1, 21)}
    for name in everything:
        write_text(tmp_path / "lasot" / name / "groundtruth.txt", "1,1,5,5")
    splits = splits_of(indexer.build(tmp_path / "index", f"lasot:{tmp_path / 'lasot'}", workers=1))
    assert ({name for name in splits if splits[name] == "test"}, len(splits)) == (set(names), 1400)


def test_the_values_of_a_split_column(tmp_path):
    meanings = {
        **dict.fromkeys(("test-dev", "test_1", "Testing", "train+test"), "test"),
        **dict.fromkeys(("val2017", "train_val"), "val"),
        **dict.fromkeys(("trainval", "TRAIN_3"), "train"),
        **dict.fromkeys(("minival", "dev", "eval", "holdout", "")),
    }
    index = indexer.build(tmp_path / "index", write_table(tmp_path / "data", {f"v{each}": each for each in meanings}))
    assert splits_of(index) == {f"v{each}": split for each, split in meanings.items()}
    assert drawn(index) == {"vtrainval", "vTRAIN_3", "v"}
    assert drawn(index, split="holdout") == {"vholdout"}


def test_only_three_names_of_a_users_list_set_a_split(tmp_path):
    source = Source(got10k(tmp_path / "data"), lists={"votval": write_text(tmp_path / "vot.txt", "b")})
    index = indexer.build(tmp_path / "index", source)
    assert (drawn(index), drawn(index, split="votval")) == ({"a", "b"}, {"b"})


def test_folders_name_splits_but_classes_and_sequences_do_not(tmp_path):
    videos = ["train2017/test_1", "train2017/bike", "val2017/train/car", "test-dev/dog"]
    for folder in (tmp_path / "videos" / path for path in videos):
        write_image(folder / "1.jpg")
        write_text(folder / "groundtruth.txt", box_lines(moving_boxes(1)))
    found = splits_of(indexer.build(tmp_path / "a", tmp_path / "videos"))
    assert found == {"test_1": "train", "bike": "train", "car": "val", "dog": "test"}

    nested = write_classes(tmp_path / "nested", ["train_1/test_tube/a", "train_1/cat/b", "val2012/cat/c"])
    assert list(splits_of(indexer.build(tmp_path / "b", nested)).values()) == ["train", "train", "val"]
    flat = write_classes(tmp_path / "flat", ["test_tube/a", "train_station/b"])
    assert set(splits_of(indexer.build(tmp_path / "c", flat)).values()) == {None}


def test_footage_that_another_dataset_holds_out_is_left_out(tmp_path, caplog):
    first = write_lasot(tmp_path / "a", {"cat-1": 3, "cat-2": 3})
    second = write_lasot(tmp_path / "b", {"cat-1": 3, "dog-2": 3}, test=["cat-1"])
    index = indexer.build(tmp_path / "index", [f"a={first}", f"b={second}"])
    assert drawn(index, datasets="a") == drawn(index, datasets="a", split="train") == {"cat-2"}
    assert "holds out their footage: 1" in caplog.text
    assert (
        drawn(index, datasets="a", keep_overlap=True) == drawn(index, datasets="a", split="all") == {"cat-1", "cat-2"}
    )
    assert export_coco(index, tmp_path / "out.json", datasets=["a"], splits=["train"]).videos == 1


@pytest.mark.parametrize("as_one_dataset", [False, True])
def test_an_image_of_lvis_val_is_not_trained_on_as_coco(tmp_path, as_one_dataset):
    training = write_coco(tmp_path / "coco", "instances_train2017", ["train2017/1.jpg", "train2017/2.jpg"])
    lvis = write_coco(tmp_path / "coco", "lvis_v1_val", ["train2017/2.jpg"])
    index = indexer.build(tmp_path / "index", tmp_path / "coco" if as_one_dataset else [training, f"lvis={lvis}"])
    assert drawn(index, datasets="coco") == {"1"}
    assert drawn(index, datasets="coco", keep_overlap=True) == {"1", "2"}
    assert drawn(index, split="lvis_v1_val", datasets="coco" if as_one_dataset else "lvis") == {"2"}
    assert indexer.check(index).select("kind", "dataset", "sequence").rows() == [("train_test_overlap", "coco", "2")]


def test_a_frame_from_the_middle_of_a_held_out_video_is_its_footage(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 5, "cat-2": 5}, test=["cat-1"])
    rows = "".join(f"{name},../lasot/cat/{name}/img/00000003.jpg,8,6,20,16\n" for name in ("cat-1", "cat-2"))
    table = write_text(tmp_path / "stills/boxes.csv", "sequence,path,x,y,w,h\n" + rows)
    assert drawn(indexer.build(tmp_path / "index", [root, table]), datasets="table") == {"cat-2"}


@pytest.mark.parametrize("recipe", [recipes.co3d(shuffle=True), recipes.moco_v2()], ids=["co3d", "moco"])
def test_training_on_co3d_needs_a_list(tmp_path, recipe):
    index = indexer.build(tmp_path / "index", CO3D)
    with pytest.raises(FramedexError, match="fewview_dev/train"):
        loader.Loader(index, recipe)
    listed = index.splits.filter(split="fewview_dev/train").select("sequence", "frame").collect()
    assert set(loader.Loader(index, recipe, split="fewview_dev/train").plan()["sequence", "frame"].rows()) <= set(
        listed.rows()
    )


def test_a_shuffled_co3d_gives_every_rank_as_many_batches(tmp_path):
    index = indexer.build(tmp_path / "index", CO3D)

    def counts(**options):
        recipe = recipes.co3d(limit_to=8, load_images=False, load_masks=False, load_depths=False, **options)
        return [len(list(loader.Loader(index, recipe, split="all", rank=rank, world_size=3))) for rank in range(3)]

    assert (counts(shuffle=True), counts()) == ([2, 2, 2], [3, 3, 2])


def test_names_match_in_another_case_and_as_paths(root, index, tmp_path, caplog):
    file = write_text(tmp_path / "names.txt", "cat/cat-2\nzebra-3")
    assert drawn(index, exclude=["cat-1", "Cat-2"]) == {"dog-2"}
    assert drawn(index, exclude=file) == {"cat-1", "dog-2"}
    assert "names 1 sequences that the index lacks" in caplog.text
    assert drawn(indexer.build(tmp_path / "listed", Source(root, lists={"test": file}))) == {"cat-1", "dog-2"}
    table = Source(write_table(tmp_path / "data", {"Cat-2": "", "b": ""}), lists={"test": file})
    assert drawn(indexer.build(tmp_path / "table", table)) == {"b"}


def test_a_name_that_fits_two_sequences_is_an_error(tmp_path):
    index = indexer.build(tmp_path / "index", write_table(tmp_path / "data", {"Bike": "", "bike": "", "car": ""}))
    assert drawn(index, exclude="bike") == {"Bike", "car"}
    with pytest.raises(FramedexError, match="fits both Bike and bike"):
        drawn(index, exclude="BIKE")


def test_a_list_that_matches_nothing_is_an_error(root, index, tmp_path, framedex):
    file = write_text(tmp_path / "names.txt", "b")
    with pytest.raises(FramedexError, match="leaves nothing out"):
        drawn(index, exclude=file)
    with pytest.raises(FramedexError, match="names no sequence"):
        indexer.build(index.path, Source(root, lists={"test": file}))
    # A list goes to every source, and need only fit one.
    assert framedex("build", index.path, root, got10k(tmp_path / "got"), "--list", f"test={file}").code == 0
    assert drawn(indexer.build(index.path, force=True), datasets="got10k") == {"a"}


def test_a_list_of_held_out_sequences_that_cannot_be_read_stops_the_build(tmp_path):
    root = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 9, 9)}], "b": [{1: (5, 5, 9, 9)}]})
    (root / "ImageSets/2017/val.txt").write_bytes(b"b\0\0")
    with pytest.raises(FramedexError, match=r"val\.txt"):
        indexer.build(tmp_path / "index", root)


def test_evaluation_takes_val_or_else_test_or_else_everything(tmp_path):
    sources = [
        f"{name}={write_table(tmp_path / name, {f'{name}-{split}': split for split in splits}, frames=3)}"
        for name, splits in {"a": ("train", "val", "test"), "b": ("train", "test"), "c": ("train", "")}.items()
    ]
    index = indexer.build(tmp_path / "index", sources)
    for recipe in (recipes.siam_rcnn_eval(), recipes.imagenet_eval()):
        assert drawn(index, recipe) == {"a-val", "b-test", "c-train", "c-"}
    assert drawn(index, recipes.siam_rcnn_eval(["a-train__0"])) == {"a-train"}


def test_an_index_that_was_built_without_these_rules_follows_them(tmp_path):
    """Its tables have no split for LaSOT's test videos, or for a column's `test-dev`."""
    root = write_lasot(tmp_path / "lasot", {"cat-1": 2, "cat-2": 2})
    index = indexer.build(tmp_path / "index", [root, write_table(tmp_path / "data", {"a": "train_1", "b": "test-dev"})])
    shutil.rmtree(index.generation / "checksums")  # Such an index has none.
    for file in index.generation.glob("sequences/*.parquet"):
        pl.read_parquet(file).with_columns(split=pl.lit(None, pl.String)).write_parquet(tmp_path / "rows")
        shutil.move(tmp_path / "rows", file)
    assert drawn(index) == {"cat-2", "a"}


def write_videos(root, paths):
    for path in paths:
        write_image(root / path / "1.jpg")
        write_text(root / path / "groundtruth.txt", box_lines(moving_boxes(1)))
    return root


@pytest.mark.parametrize(
    ("root", "paths", "splits"),
    [
        ("videos", ["train/test_tube/a", "train/cat/b", "val/cat/c"], ["train", "train", "val"]),
        ("videos", ["day1/a", "day2/b", "test_videos/c"], [None, None, "test"]),
        ("videos", ["TrainSet/a", "TrainVal/b", "TestSet/c"], ["train", "train", "test"]),
        ("videos", ["test_tube/a", "cat/b"], [None, None]),
        ("traffic_val_videos", ["a"], ["val"]),
        ("my_test_run", ["a"], [None]),
    ],
)
def test_which_folders_of_own_videos_are_splits(tmp_path, root, paths, splits):
    found = splits_of(indexer.build(tmp_path / "index", write_videos(tmp_path / root, paths)))
    assert found == dict(zip("abc", splits, strict=False))


@pytest.mark.parametrize("folder", ["validation", "val_1"])
@pytest.mark.parametrize("layout", ["got10k", "coco", "cityscapes", "trackingnet", "mot", "youtube_vos"])
def test_every_format_knows_the_words_for_a_split(tmp_path, layout, folder):
    root = tmp_path / "data"
    if layout == "coco":
        write_coco(root / "val", "x", ["a.jpg"]).rename(root / "val/_annotations.coco.json")
    else:
        SAMPLES[layout][0](root)
    for path in [path for path in root.rglob("*") if path.name in ("train", "val", "TRAIN_0")]:
        path.rename(path.with_name(folder))
    for number, source in enumerate([root / folder] * (layout != "cityscapes") + [root] * (layout != "trackingnet")):
        assert set(
            splits_of(indexer.build(tmp_path / str(number), f"{layout.replace('_', '-')}:{source}")).values()
        ) == {"val"}


@pytest.mark.parametrize("val", [None, "B"])
def test_davis_holds_out_a_video_whose_list_is_lost_or_has_another_case(tmp_path, val):
    root = write_davis(tmp_path / "davis", {name: [{1: (5, 5, 9, 9)}] * 2 for name in "ab"})
    write_text(root / "ImageSets/2017/train.txt", "a")
    write_text(root / "ImageSets/2017/val.txt", val or "")
    if val is None:
        (root / "ImageSets/2017/val.txt").unlink()
    assert drawn(indexer.build(tmp_path / "index", root)) == {"a"}


def test_co3d_is_not_read_without_the_list_of_its_held_out_frames(tmp_path):
    root = shutil.copytree(CO3D, tmp_path / "co3d")
    write_text(next(root.rglob("set_lists*.json")), '{"train": [')
    with pytest.raises(FramedexError, match=r"set_lists_fewview_dev\.json"):
        indexer.build(tmp_path / "index", root)


def test_a_link_to_a_held_out_video_is_held_out(tmp_path):
    root = write_lasot(tmp_path / "lasot", {"cat-1": 3, "cat-2": 3}, test=["cat-1"])
    (tmp_path / "mine").mkdir()
    for name in ("cat-1", "cat-2"):
        (tmp_path / "mine" / name).symlink_to(root / "cat" / name)
    assert drawn(indexer.build(tmp_path / "index", [root, f"folder:{tmp_path}/mine"]), datasets="folder") == {"cat-2"}

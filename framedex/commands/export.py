"""`framedex export`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from framedex.arguments import IndexPath, Overwrite, Roots, SeveralValuesPerFlag, Snapshot, Workers, roots_from
from framedex.terminal import counted, show, tell

export = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Write an index out for other programs.")


class Subset(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"
    MINI = "mini"


@export.command()
def tfrecord(
    path: IndexPath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write cityscapes_<set>/ into.")],
    subset: Annotated[Subset, typer.Option("--set", help="A split, or mini for 100 frames of val.")],
    label_map: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .pbtxt file of class ids; by default, one is written.")
    ] = None,
    per_shard: Annotated[int, typer.Option(min=1, metavar="N", help="The most records in one file.")] = 100,
    motion: Annotated[bool, typer.Option("--motion", help="Add the later frame, depth, camera and motion.")] = False,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which one, if the index has several Cityscapes datasets.")
    ] = None,
    roots: Roots = None,
    snapshot: Snapshot = False,
    force: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Write Cityscapes as shards of tf.train.Example records."""
    import indexer
    from indexer.exports.tfrecord import export_tfrecord

    shards = export_tfrecord(
        indexer.open(path, roots=roots_from(roots), snapshot=snapshot),
        out,
        subset.value,
        label_map=label_map,
        per_shard=per_shard,
        motion=motion,
        dataset=dataset,
        force=force,
        workers=workers,
        progress=True,
    )
    show(f"{next(iter(shards)).parent}: {counted(sum(shards.values()), 'record')} in {counted(len(shards), 'shard')}")


@export.command(cls=SeveralValuesPerFlag)
def coco(
    path: IndexPath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The JSON file to write.")],
    sql: Annotated[
        str | None,
        typer.Option(metavar="QUERY", help="Only what this names by dataset, sequence and optionally track and frame."),
    ] = None,
    datasets: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Only these datasets.")] = None,
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME...", help="Only these splits or lists.")
    ] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Also list the frames that are not on disk.")] = False,
    roots: Roots = None,
    snapshot: Snapshot = False,
    force: Overwrite = False,
) -> None:
    """Write boxes and masks as COCO JSON, with video and track ids."""
    import indexer
    from indexer.exports.coco import export_coco

    index = indexer.open(path, roots=roots_from(roots), snapshot=snapshot)
    done = export_coco(index, out, sql=sql, datasets=datasets or (), splits=splits or (), missing=missing, force=force)
    images, annotations = counted(done.images, "image"), counted(done.annotations, "annotation")
    show(f"{out}: {counted(done.videos, 'video')}, {images}, {annotations}")
    option = shlex.quote(f"images={done.image_root}")
    show(f"File names start from {done.image_root}; to index the export, give --option {option}")
    for count, what in (
        (done.invalid_boxes, "invalid boxes, which are left out"),
        (done.absent_boxes, "boxes that are not present, which have iscrowd and ignore set to 1"),
        (done.missing_images, "images that were missing at build time" + ", which are left out" * (not missing)),
        (done.zipped_images, "images inside zip files, which other programs cannot open"),
        (done.video_frames, "frames in video files, which other programs must decode: file_name, at frame_index"),
        (done.unsized_images, "images without a known width and height"),
    ):
        if count:
            tell(f"Warning: {what}: {count:,}")

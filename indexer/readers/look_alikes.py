"""What to say of a tree that no format claims: what it holds, and which formats it comes nearest to."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from indexer.files import Files, join
from indexer.readers import known_formats
from indexer.readers.sampling import some_files

_IMAGE, _VIDEO = r"\.(jpe?g|png|bmp|webp|tiff?)$", r"\.(mp4|mov|avi|mkv|webm)$"
_FRAME = rf"(^|/)\D*\d+{_IMAGE}"

# Each format's layout in a few words, and patterns of paths that point to it. The first pattern must match.
_LAYOUTS = {
    "cityscapes": (
        "leftImg8bit/<split>/<city>/ and gtFine/ alike",
        (r"_\d{6}_\d{6}_(leftImg8bit|gtFine|gtCoarse)|leftImg8bit|gtFine", r"_\d{6}_\d{6}", "leftImg8bit", "gtFine"),
    ),
    "co3d": ("<category>/frame_annotations.jgz", (r"\.jgz$|set_lists", r"frame\d{6}", "depths/")),
    "cvat": ("annotations.xml beside a clip or images/", (rf"^[^/]*\.xml$|{_VIDEO}", r"frame_\d{6}", r"\.xml$")),
    "davis": ("JPEGImages/<video>/ and Annotations/<video>/", ("JPEGImages/|Annotations/.*png$", "480p", "ImageSets")),
    "imagenet-vid": ("Data/VID/ and Annotations/VID/", (r"/VID/|ILSVRC201[57]", r"\d+\.xml$")),
    "trackingnet": ("TRAIN_<k>/anno/ with frames/ or zips/", (r"TRAIN_\d+/|(^|/)zips/", "anno/", "frames/")),
    "youtube-vos": ("<split>/JPEGImages/ and <split>/Annotations/", ("JPEGImages/", r"meta.*\.json$", "Annotations/")),
    "got10k": ("<split>/list.txt and a folder for each video", (r"GOT-10k|\.label$", r"list\.txt$", "groundtruth")),
    "lasot": ("<class>/<class>-<n>/ with img/ and groundtruth.txt", (r"\w-\d+/img/|full_occlusion", "groundtruth")),
    "tnl2k": ("<video>/imgs/, groundtruth.txt and language.txt", (r"language\.txt$", "imgs/", "groundtruth")),
    "vasttrack": ("<class>/<class>-<n>/ with imgs/ and Groundtruth.txt", (r"\w-\d+/imgs/", "groundtruth")),
    "nfs": ("<video>/240/<video>/ beside <video>.txt", (r"/(30|240)/|nfs_", r"\.txt$")),
    "sa-v": ("<video>.mp4 beside <video>_manual.json", (r"sav_|_manual\.json$|_24fps", _VIDEO)),
    "youtube-vis": ("<split>/JPEGImages/ and a JSON of videos", ("JPEGImages/", r"\.json$")),
    "visdrone": ("sequences/<video>/ and annotations/<video>.txt", (r"VisDrone|uav\d{7}|sequences/", "annotations/")),
    "mot": ("<split>/<clip>/img1/ and gt/gt.txt", (r"img1/|gt\.txt$|seqinfo", "img1/", r"gt\.txt$")),
    "otb": ("<video>/img/ and groundtruth_rect.txt", (r"groundtruth_rect|/img/", "groundtruth_rect")),
    "uav123": ("data_seq/UAV123/<video>/ and anno/UAV123/<video>.txt", ("data_seq|UAV", "anno/", _FRAME)),
    "vot": ("<video>/color/ and groundtruth.txt", (r"color/|\.tag$", "groundtruth")),
    "yolo": ("data.yaml, images/ and labels/", (r"\.ya?ml$|labels/.*\.txt$|obj\.names", "images/", r"\.txt$")),
    "coco": ("annotations/*.json in COCO's form", (r"\.json$", "annotations/|instances", _IMAGE)),
    "table": ("a CSV or Parquet file of sequence, path and boxes", (r"\.(csv|tsv|parquet)$", f"{_IMAGE}|{_VIDEO}")),
    "folder": ("a groundtruth.txt in each video's folder", (f"{_FRAME}|{_VIDEO}", r"\.txt$", "/")),
    "imagenet": ("a folder of images for each class, and no boxes", (f"/.*{_IMAGE}", r"n\d{8}")),
}

_KINDS_SHOWN = 5
_FORMATS_SHOWN = 3


def resemblance(root: Path) -> str:
    """Say what a sample of the tree holds, the nearest formats, and how to name one."""
    paths = [join(folder, name) for folder, names in some_files(Files(root)) for name in names]
    if not paths:
        return "It holds no files. Give the dataset's root."
    nearest = "; ".join(f"{format} ({_LAYOUTS[format][0]})" for format in _nearest(paths))
    seen = f"It holds {_kinds(paths)}." + f" The nearest formats are: {nearest}." * bool(nearest)
    formats = ", ".join(sorted(known_formats()))
    return f"{seen} Lay it out as a format has it, or give it as FORMAT:PATH, with one of: {formats}."


def _kinds(paths: list[str]) -> str:
    """Name the commonest kinds of file, each by its examples from up to three folders."""
    by_suffix = defaultdict[str, list[PurePosixPath]](list)
    for path in map(PurePosixPath, paths):
        by_suffix[path.suffix.lower()].append(path)
    kinds = []
    for suffix, alike in sorted(by_suffix.items(), key=lambda kind: -len(kind[1]))[:_KINDS_SHOWN]:
        examples = {path.parent: str(path) for path in reversed(alike)}
        kinds.append(f"{suffix or 'other'} files such as {', '.join(sorted(examples.values())[:3])}")
    return "; ".join(kinds)


def _nearest(paths: list[str]) -> list[str]:
    text, scores = "\n".join(paths), {}
    for format, (_, patterns) in _LAYOUTS.items():
        matches = [bool(re.search(pattern, text, re.IGNORECASE | re.MULTILINE)) for pattern in patterns]
        if matches[0]:
            scores[format] = sum(matches)
    return sorted(scores, key=lambda format: -scores[format])[:_FORMATS_SHOWN]

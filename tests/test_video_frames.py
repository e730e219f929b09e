"""Frame n of a video file is the n-th that a decode from the start gives, whatever the kind of file."""

import shutil
import sys
import zipfile

import av
import cv2
import numpy as np
import pytest

import indexer
from indexer import FramedexError, UnreadableFile
from indexer.files import Files
from indexer.media import video_decoder, video_file
from indexer.media.storage import Location, Storage
from indexer.parsing.videos import video_frames
from tests.videos import copy_packets, decoded_from_the_start, numbered_picture, shown_number, write_video

COUNT = 45
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 6, COUNT))
OPEN_GOP = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
KINDS = {
    "b-frames.mp4": {},
    "no-b-frames.mp4": {"options": {"x264-params": "bframes=0"}},
    "open-gop.mp4": {"options": OPEN_GOP},
    "refreshed-in-strips.mp4": {"options": {"x264-params": "intra-refresh=1:bframes=0:scenecut=0"}},
    "interlaced.ts": {"options": {"x264-params": "tff=1"}},
    "fragmented.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "hevc.mov": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "variable-rate.mp4": {"times": UNEVEN},
    "variable-rate.mkv": {"times": UNEVEN},
    "no-stated-length.mkv": {"live": "1"},
    "late-start.mp4": {"times": range(40, 40 + COUNT)},
    "late-start.ts": {"times": range(40, 40 + COUNT), "options": OPEN_GOP},
    "b-frames.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "dropped-frames.avi": {"codec": "mpeg4", "times": UNEVEN},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "flash.flv": {},
    "windows.wmv": {"codec": "wmv2"},
    "bare.h264": {"options": OPEN_GOP},
    "bare.hevc": {"codec": "libx265"},
}


def frames_of(path):
    return video_frames(Files(path.parent), path.name)


def read(path, number):
    return Storage(path.parent).picture(Location(f"{path.name}#{number}")).decode()


def assert_reads_like_a_plain_decode(path, shown):
    expected = decoded_from_the_start(path)
    assert [shown_number(each) for each in expected] == list(shown)
    frames = frames_of(path)
    assert (frames.paths, frames.size) == ([path.name] * len(expected), (80, 48))
    for number in np.random.default_rng(0).permutation(len(expected)).tolist():
        assert np.array_equal(read(path, number), expected[number]), number
    with pytest.raises(UnreadableFile, match=f"ends before frame {len(expected)}"):
        read(path, len(expected))


@pytest.fixture
def decoded(monkeypatch):
    """The places of the packets that reading has given to a decoder."""
    places, tagged = [], video_decoder.tagged
    monkeypatch.setattr(video_decoder, "tagged", lambda packet, place: places.append(place) or tagged(packet, place))
    return places


@pytest.mark.parametrize("name", KINDS)
def test_random_frames_are_the_right_ones(tmp_path, name):
    assert_reads_like_a_plain_decode(write_video(tmp_path / name, COUNT, **KINDS[name]), range(COUNT))


@pytest.mark.parametrize("hidden", [7, 10, 13])
def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path, hidden):
    path = write_video(tmp_path / "trimmed.mp4", times=range(-hidden, COUNT - hidden))
    assert_reads_like_a_plain_decode(path, range(hidden, COUNT))


@pytest.mark.parametrize("name", ["cut.ts", "cut.h264"])
@pytest.mark.parametrize("skip", [3, 9])
def test_a_stream_that_was_cut_at_its_start_begins_with_its_first_whole_picture(tmp_path, name, skip):
    """Packet 9 is a key frame, and the one after it needs an earlier picture."""
    whole = write_video(tmp_path / "whole.ts", COUNT, options=OPEN_GOP)
    assert_reads_like_a_plain_decode(copy_packets(whole, tmp_path / name, skip=skip), range(10, COUNT))


def test_frames_before_a_picture_is_refreshed_are_not_counted(tmp_path):
    whole = write_video(tmp_path / "whole.ts", COUNT, **KINDS["refreshed-in-strips.mp4"])
    path = copy_packets(whole, tmp_path / "cut.ts", skip=10)
    first = shown_number(decoded_from_the_start(path)[0])
    assert first > 10
    assert_reads_like_a_plain_decode(path, range(first, COUNT))


def test_made_up_times_do_not_reorder_the_frames(tmp_path):
    whole = write_video(tmp_path / "whole.mkv", COUNT)
    assert_reads_like_a_plain_decode(copy_packets(whole, tmp_path / "clip.mp4", in_stored_order=True), range(COUNT))


def test_times_may_start_again_where_files_were_joined(tmp_path):
    parts = (write_video(tmp_path / "part.ts", 25, first=first).read_bytes() for first in (0, 25))
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert_reads_like_a_plain_decode(tmp_path / "joined.ts", range(50))


@pytest.mark.parametrize("name", ["b-frames.mp4", "variable-rate.mkv", "late-start.ts", "b-frames.avi", "bare.h264"])
def test_listing_decodes_no_more_than_the_start_and_a_frame_only_from_its_key_frame(tmp_path, name, decoded):
    path = write_video(tmp_path / name, COUNT, **KINDS[name])
    frames_of(path)
    assert not decoded
    for number in range(COUNT):
        read(path, number)
    assert decoded == list(range(COUNT))
    decoded.clear()
    assert shown_number(read(path, 33)) == 33
    assert 28 <= min(decoded) <= max(decoded) < 40


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_pictures_are_turned_as_opencv_turns_them(tmp_path, rotation):
    path = write_video(tmp_path / "phone.mp4", rotation=rotation)
    assert frames_of(path).size == (80, 48)
    assert np.abs(read(path, 5).astype(int) - numbered_picture(5)).mean() < 10
    assert np.abs(read(path, 0).astype(int) - cv2.VideoCapture(str(path)).read()[1][..., ::-1]).mean() < 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {}),
        ("a.ts", {}),
        ("a.flv", {}),
        ("a.wmv", {"codec": "wmv2"}),
    ],
)
def test_a_cut_off_file_is_a_named_problem(tmp_path, name, options):
    write_video(tmp_path / "data/sound.mp4")
    path = write_video(tmp_path / "data" / name, COUNT, **options)
    with av.open(str(path)) as container:
        middle = list(container.demux(video=0))[30].pos
    path.write_bytes(path.read_bytes()[: middle + (name == "a.ts")])
    index = indexer.build(tmp_path / "index", f"folder:{tmp_path / 'data'}", workers=1)
    [problem] = index.problems.filter(severity="error").collect().to_dicts()
    assert (problem["path"], problem["kind"]) == (name, "damaged_file")
    assert "cut off" in problem["message"]
    assert index.sequences.collect()["sequence"].to_list() == ["sound"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "no video",
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_no_video_and_opens_no_other_file(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    for name in ("other.mp4", "other.ts"):
        write_video(tmp_path / name)
    (tmp_path / "clip.mp4").write_text(text)
    with pytest.raises(UnreadableFile, match=r"clip\.mp4: it is cut off, damaged or no video"):
        frames_of(tmp_path / "clip.mp4")


@pytest.mark.parametrize("name", ["concat:other.mp4|other.mp4", "%03d.MP4", "take.mp4#2.mp4", "é [1].mp4"])
def test_a_name_is_only_a_name(tmp_path, name):
    path = write_video(tmp_path / "own.mp4", 5, first=100).rename(tmp_path / name)
    assert (len(frames_of(path)), shown_number(read(path, 3))) == (5, 103)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_video_is_read_inside_a_zip(tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", compression) as archive:
        archive.write(write_video(tmp_path / "loose.mp4", COUNT), "clip.mp4")
    path = tmp_path / "export.zip/clip.mp4"
    assert len(frames_of(path)) == COUNT
    assert [shown_number(read(path, number)) for number in (31, 4)] == [31, 4]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts"])
def test_a_failing_disk_is_not_taken_for_damage(tmp_path, monkeypatch, capsys, name):
    path, read_file, reads_left = write_video(tmp_path / name, COUNT), video_file.read_file, 0

    def failing(*arguments, **options):
        nonlocal reads_left
        if (reads_left := reads_left - 1) < 0:
            raise FramedexError("the disk is away")
        return read_file(*arguments, **options)

    monkeypatch.setattr(video_file, "read_file", failing)
    monkeypatch.setattr(video_file, "_BLOCK_BYTES", 512)
    outcomes = set()
    for reads_left in (*range(0, 80, 3), 1000, *range(12), 1000):  # noqa: B007
        try:
            outcomes.add(shown_number(read(path, 44)))
        except FramedexError as error:
            outcomes.add(str(error))
    assert outcomes == {"the disk is away", 44}
    assert not capsys.readouterr().err


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_video(tmp_path / "data/clip.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(FramedexError, match=r"extra framedex\[video\].*pip install av"):
        indexer.build(tmp_path / "index", f"folder:{tmp_path / 'data'}", workers=1)


@pytest.mark.parametrize(
    ("piece", "count", "size"), [("sam2-coffee", 287, (1280, 720)), ("cvat-rotated-90", 25, (100, 200))]
)
def test_real_videos_give_opencvs_frames(real, tmp_path, piece, count, size):
    [path] = shutil.copytree(real / "video" / piece, tmp_path / "data").iterdir()
    index = indexer.build(tmp_path / "index", f"folder:{tmp_path / 'data'}", workers=1)
    assert index.frames.select("number", "width", "height").collect().rows() == [(n, *size) for n in range(count)]
    capture = cv2.VideoCapture(str(path))
    expected = [capture.read()[1][::4, ::4, ::-1].astype(int) for _ in range(22)]
    found = index.read_frame("folder", path.stem, 20)[::4, ::4]
    errors = [np.abs(each - found).mean() for each in expected]
    assert errors[20] == min(errors) < 3

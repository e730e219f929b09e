"""From one annotation file after another to jobs, with each image indexed once."""

from collections import defaultdict
from functools import partial

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.split_names import strictest
from indexer.readers.coco.clips import read_clips
from indexer.readers.coco.documents import Document
from indexer.readers.coco.images import ImageFinder
from indexer.readers.coco.records import Clip, Image

_IMAGES_PER_JOB = 256


class Collector:
    """Takes each image from the first file that labels it. Files without labels wait until all others are read."""

    def __init__(self, files: Files, finder: ImageFinder) -> None:
        self._files, self._finder = files, finder
        self._names: set[str] = set()
        self._stills: dict[str, Clip] = {}  # by path
        self._videos: dict[str, Clip] = {}  # by each frame's path
        self._waiting: list[tuple[Document, str]] = []

    def jobs(self, path: str, split: str | None, list_name: str) -> list[Job]:
        try:
            document = Document(self._files, path, split, self._finder)
        except UnreadableFile as error:
            self._files.report_unreadable(error)
            return []
        if document.has_labels:
            return self._jobs(document, list_name)
        self._waiting.append((document, list_name))
        return []

    def jobs_without_labels(self) -> list[Job]:
        return [job for document, list_name in self._waiting for job in self._jobs(document, list_name)]

    def _jobs(self, document: Document, list_name: str) -> list[Job]:
        listed = sum(len(clip.images) for clip in document.clips)
        new = [clip for clip in document.clips if self._admit(clip, document, list_name)]
        batches: dict[int, list[Clip]] = defaultdict(list)
        seen = 0
        for clip in new:
            batches[seen // _IMAGES_PER_JOB].append(clip)
            seen += len(clip.images)
            if clip.is_video:  # Only now, since the videos of one file may share frames, as UAV123's do.
                self._videos.update((image.path, clip) for image in clip.images)
        if seen < listed and document.has_labels:
            message = f"{listed - seen:,} of its images were read already and keep their first labels"
            remedy = "give this file as a source of its own to index these too"
            self._files.report("duplicate_sequence", f"{message}; {remedy}", document.path, severity="warning")
        read = partial(read_clips, path=document.path, categories=document.categories)
        return [Job(None, partial(read, clips=batch), document.split, (list_name,)) for batch in batches.values()]

    def _admit(self, clip: Clip, document: Document, list_name: str) -> bool:
        """Take from the clip the images that others hold, and return whether it has any left."""
        clip.split = clip.split or document.split
        holders = [self._holder(clip, image, document.has_labels) for image in clip.images]
        if (holder := holders[0]) and all(each is holder for each in holders):
            if not document.has_labels:  # It was read late, and still holds its images out.
                holder.split = strictest((holder.split, clip.split))
            holder.lists += [list_name] * (list_name not in holder.lists)
            return False
        if any(holders):
            clip.images = [image for image, holder in zip(clip.images, holders, strict=True) if not holder]
        if not clip.images:
            return False
        clip.lists.append(list_name)
        if not clip.is_video:
            self._stills[clip.images[0].path] = clip
        if clip.name in self._names:  # Another folder has a video of this name, or a file of this stem.
            clip.name = f"{clip.split or list_name}/{clip.name}" if clip.is_video else clip.images[0].path
        while clip.name in self._names:
            clip.name += "+"
        self._names.add(clip.name)
        return True

    def _holder(self, clip: Clip, image: Image, has_labels: bool) -> Clip | None:
        """Return the earlier clip that has this image. Labels for stills and labels for videos are both kept."""
        if not clip.is_video:
            return self._stills.get(image.path) or (None if has_labels else self._videos.get(image.path))
        holder = self._videos.get(image.path)
        # Unrelated videos name their frames alike, so a path that is only a guess needs the same name too.
        return holder if holder and (image.exists or holder.name == clip.name) else None

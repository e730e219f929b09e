"""Commands and edits in any order: training sees the current data or a clear error, and nothing is lost."""

import random

import pytest

import indexer
import loader
from indexer import FramedexError, Source
from loader import recipes
from tests.datasets import box_lines, write_image, write_lasot, write_text
from tests.defaults.inputs import contents

FRAMES, STEPS = 5, 22
WHOLE = {"crop": None, "normalize": False, "min_frames": 1}


class World:
    """A dataset and its index, beside a model of what they should hold. A frame's number is drawn into it as a bar."""

    def __init__(self, folder, seed):
        self.random, self.root, self.path = random.Random(seed), folder / "lasot", folder / "index"
        self.boxes, self.bars, self.packed, self.held_out = {}, {}, {}, set()
        self.list = folder / "val.txt"
        for _ in range(4):
            self.add_sequence()
        self.hold_out()
        indexer.build(self.path, Source(self.root, lists={"val": self.list}))
        self.labels_are_built = self.pixels_are_built = True

    def file(self, name, frame):
        return self.root / f"thing/{name}/img/{frame + 1:08d}.jpg"

    def draw(self, name, frame):
        self.bars[name, frame] = width = self.random.choice(
            [each for each in range(4, 61, 4) if each != self.bars.get((name, frame))]
        )
        write_image(self.file(name, frame), box=(0, 0, width, 48))

    # Edits by the user.

    def add_sequence(self):
        name = f"thing-{len(self.boxes)}"
        write_lasot(self.root, {name: FRAMES})
        self.edit_boxes(name)
        for frame in range(FRAMES):
            self.draw(name, frame)

    def edit_boxes(self, name=None):
        name = name or self.random.choice(list(self.boxes))
        self.boxes[name] = [(self.random.randrange(40), self.random.randrange(30), 12, 12) for _ in range(FRAMES)]
        write_text(self.root / f"thing/{name}/groundtruth.txt", box_lines(self.boxes[name]))
        self.labels_are_built = False

    def hold_out(self):
        self.held_out = {self.random.choice(list(self.boxes))}
        write_text(self.list, "\n".join(self.held_out))
        self.labels_are_built = False

    def overwrite_frame(self):
        self.draw(*self.random.choice(list(self.bars)))
        self.pixels_are_built = False

    def delete_packed_frames(self):
        name = self.random.choice(list(self.boxes))
        for frame in range(FRAMES):
            if self.packed.get((name, frame)) == self.bars[name, frame] and self.pixels_are_built:
                self.file(name, frame).unlink(missing_ok=True)

    # Commands.

    def build(self):
        indexer.build(self.path, self.random.choice([None, self.root]), force=self.random.random() < 0.3)
        self.labels_are_built = self.pixels_are_built = True
        self.packed = {key: bar for key, bar in self.packed.items() if bar == self.bars[key]}

    def pack(self):
        frames = indexer.pack(self.path, workers=1).frames.select("sequence", "frame").collect().rows()
        self.packed = {key: self.bars[key] for key in frames}

    def mine(self):
        indexer.mine(self.path, per_track=2, workers=1)

    def check(self):
        indexer.check(self.path, update=True, decode=self.random.random() < 0.5, workers=1)
        self.packed = {key: bar for key, bar in self.packed.items() if bar == self.bars[key]}

    def prune(self):
        indexer.build(self.path, prune=True)

    def verify(self):
        index = indexer.open(self.path)
        try:
            self.verify_epoch(index, recipes.atom(**WHOLE))
        except FramedexError as error:
            assert ("framedex build" in str(error), self.labels_are_built) == (True, False), error  # noqa: PT017
            return
        try:
            self.verify_epoch(index, recipes.atom(negatives=0.5, **WHOLE))
        except FramedexError as error:
            assert "framedex mine" in str(error)  # noqa: PT017
        assert index.frames.collect()["exists"].to_list() == [True] * len(self.bars)
        everything = loader.Loader(index, recipes.imagenet_eval(size=4), split="all", batch_size=64, workers=0)
        assert sum(len(batch["sample"]) for batch in everything) == len(self.bars)

    def verify_epoch(self, index, recipe):
        batches = loader.Loader(index, recipe, samples=48, batch_size=16, workers=0, seed=self.random.randrange(99))
        plan, given = batches.plan(), list(batches)
        for sample, role, name, frame in plan.select("sample", "role", "sequence", "frame").iter_rows():
            (x, y, w, h), batch, row = self.boxes[name][frame], given[sample // 16], sample % 16
            assert name not in self.held_out
            assert batch[f"{role}_boxes"][row, 0].tolist() == [x, y, x + w, y + h]
            if self.pixels_are_built:
                assert (batch[f"{role}_images"][row, 0, 0, 24] > 128).sum() == self.bars[name, frame]


EDITS = [World.add_sequence, World.edit_boxes, World.hold_out, World.overwrite_frame, World.delete_packed_frames]
COMMANDS = [World.build, World.build, World.build, World.pack, World.pack, World.mine, World.check, World.prune]


@pytest.mark.parametrize("seed", range(6))
def test_commands_and_edits_in_any_order(tmp_path, seed):
    world = World(tmp_path, seed)
    for step in [*world.random.choices([*EDITS, World.delete_packed_frames, *COMMANDS], k=STEPS), World.build]:
        before = contents(world.root)
        step(world)
        assert step in EDITS or contents(world.root) == before
        world.verify()

"""Train the same tracker under Lightning. Run the same command again to resume."""

from collections.abc import Sequence
from pathlib import Path

import pytorch_lightning as lightning
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from examples.siamese_rpn import DECAY_PER_EPOCH, LEARNING_RATE, make_loaders, make_parser
from examples.tracker import Batch, Tracker, iou, rpn_loss


class LightningTracker(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.tracker = Tracker()

    def training_step(self, batch: Batch) -> Tensor:
        return rpn_loss(self.tracker(batch), batch)

    def validation_step(self, batch: Batch) -> None:
        overlaps = iou(self.tracker.locate(batch), batch["target_boxes"][:, 0])
        self.log("iou", overlaps.mean(), batch_size=len(overlaps), prog_bar=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, DECAY_PER_EPOCH)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--checkpoints", type=Path, default="checkpoints", help="the folder to save in and resume")
    options = parser.parse_args(arguments)
    training, held_out = make_loaders(options)

    torch.manual_seed(options.seed)
    model, latest = LightningTracker(), options.checkpoints / "latest.ckpt"
    saving = ModelCheckpoint(
        latest.parent, latest.stem, every_n_train_steps=options.save_every, enable_version_counter=False
    )
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=options.epochs, callbacks=[saving], logger=False)
    # Lightning saves and restores the training loader's state by itself.
    trainer.fit(model, training, held_out, ckpt_path=latest if latest.exists() else None, weights_only=True)
    trainer.save_checkpoint(latest)


if __name__ == "__main__":
    main()

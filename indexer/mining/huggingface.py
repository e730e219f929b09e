"""A Hugging Face image model as an embedder."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from indexer.errors import FramedexError
from indexer.mining.networks import DEFAULT_CROP_SIZE, Network
from indexer.mining.probing import probe

_MOST_EXTRA_TOKENS = 8  # Class, distillation and register tokens.
_PLAIN_STEPS = {"do_center_crop", "do_convert_rgb", "do_normalize", "do_rescale", "do_resize"}
_TRIAL_COLOUR = (40, 130, 220)

# From a picture to a model's input, float32 (3, height, width).
_Processor = Callable[[Image.Image], torch.Tensor]


class HuggingFaceModel(Network):
    """A vision transformer or convolutional network, by its name on the hub or its folder."""

    description = (
        "a pretrained network. It tells apart what its training taught it to, "
        "which for a general image model is the kind of object first, and then its look."
    )

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        try:
            from safetensors import SafetensorError
            from transformers import AutoModel  # noqa: F401
        except ImportError as error:
            remedy = "Run `pip install transformers`"
            raise FramedexError(f"The embedder {name} needs transformers ({error}). {remedy}.") from None
        try:
            self._model = _load_model(name).to(self.device).eval()
            shape, mixing, black = _measure(_load_processor(name))
            self.crop_size = shape[0] if shape[0] == shape[1] else shape
            self._mixing, self._black = mixing.to(self.device), black.to(self.device)
            self._require_repeatable(probe(shape))
        except (OSError, ValueError, TypeError, RuntimeError, ImportError, SafetensorError) as error:
            raise FramedexError(
                f"The Hugging Face model {name} cannot be used: {str(error).strip().splitlines()[0]}\n"
                "Give the name or folder of an image model that has safetensors weights and no code of its own, "
                "or your own network as `module:callable`."
            ) from None

    def _require_repeatable(self, crop: np.ndarray) -> None:
        first, second = self.features(crop), self.features(crop)
        if not np.allclose(first, second, atol=1e-4 * np.abs(first).max()):
            raise ValueError("its results are random, also in evaluation mode")

    def _vectors(self, images: torch.Tensor) -> torch.Tensor:
        """Return the class token, or the map's mean without one.

        At unit length, Euclidean distance ranks as cosine does.
        """
        extra_tokens, maps = self._states(images)
        return normalize(extra_tokens[:, 0] if extra_tokens.shape[1] else maps.mean(dim=(2, 3)))

    def _maps(self, images: torch.Tensor) -> torch.Tensor:
        return self._states(images)[1]

    def _states(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the last layer's class and register tokens (n, tokens, C), if any, and its map (n, C, h, w)."""
        # No matrix product, which TF32 would round.
        pixels = self._black + sum(images[:, [channel]] * self._mixing[channel] for channel in range(3))
        inputs, config = {"pixel_values": pixels}, self._model.config
        if config.model_type == "vit_mae":  # It sorts its patches by this noise, which is otherwise random.
            patches = self._model.embeddings.patch_embeddings.num_patches
            inputs["noise"] = torch.arange(float(patches), device=self.device).expand(len(images), -1)
        # Not `pooler_output`: a classifier's checkpoint has no pooler.
        states = getattr(self._model(**inputs), "last_hidden_state", None)
        if states is None:
            raise ValueError("it gives no hidden states")
        if not states.isfinite().all():
            raise FramedexError(f"The embedder {self.name} returned NaN or infinity. Its checkpoint may lack weights.")
        if states.ndim == 4:
            return states.new_empty(len(states), 0, states.shape[1]), states
        rows, columns = _grid(states.shape[1], *images.shape[2:], patch=getattr(config, "patch_size", None))
        extra = states.shape[1] - rows * columns
        return states[:, :extra], states[:, extra:].transpose(1, 2).unflatten(2, (rows, columns))


def _grid(tokens: int, height: int, width: int, *, patch: Any) -> tuple[int, int]:
    """Return the rows and columns of a transformer's last map, whose cells follow any class and register tokens."""
    grids = []
    if isinstance(patch, int | list | tuple):
        cell = np.broadcast_to(patch, 2).tolist()  # Swin and its kin double it in each of their later stages.
        grids += [(height // (cell[0] << stage), width // (cell[1] << stage)) for stage in range(4)]
    if height == width:
        grids.append((math.isqrt(tokens),) * 2)
    for rows, columns in grids:
        if rows * columns and 0 <= tokens - rows * columns <= _MOST_EXTRA_TOKENS:
            return rows, columns
    raise ValueError(f"its {tokens} tokens form no grid over an image of {height} x {width}")


def _load_model(name: str) -> Any:
    """Return the image model. Neither the repository's code nor a pickle is ever run."""
    from transformers import AutoModel

    model, report = AutoModel.from_pretrained(
        name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32, output_loading_info=True
    )
    for key, weights in model.named_parameters():
        if key in report["missing_keys"] and weights.ndim > 1:
            weights.data.fill_(math.nan)  # They would be random at each load. Now any use of them shows.
    model = getattr(model, "vision_model", model)  # The half of CLIP and its kin that sees.
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        raise ValueError("it does not take images")
    if model.config.model_type == "vit_mae":
        model.config.mask_ratio = 0.0  # It drops patches in evaluation mode too.
    return model


def _load_processor(name: str) -> _Processor:
    """Return the model's own image processor."""
    from transformers import AutoImageProcessor, ImageProcessingMixin

    settings, _ = ImageProcessingMixin.get_image_processor_dict(name)
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (ImportError, ValueError):
        # Some, such as DINOv3's, need torchvision for what their settings already say in full.
        steps = {key for key, value in settings.items() if key.startswith("do_") and value}
        if "auto_map" in settings or not steps <= _PLAIN_STEPS or not settings.keys() >= {"image_mean", "image_std"}:
            raise
        return partial(_process_plainly, settings)
    return lambda picture: processor(images=picture, return_tensors="pt")["pixel_values"][0].float()


def _process_plainly(settings: dict[str, Any], picture: Image.Image) -> torch.Tensor:
    cropped = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    size = cropped or settings.get("size") or DEFAULT_CROP_SIZE
    if isinstance(size, dict):
        size = [size.get(side) or size.get("shortest_edge") or DEFAULT_CROP_SIZE for side in ("width", "height")]
    pixels = np.array(picture.resize(np.broadcast_to(size, 2).tolist()), np.float32)
    if settings.get("do_rescale", True):
        pixels *= settings.get("rescale_factor", 1 / 255)
    if settings.get("do_normalize", True):
        pixels = (pixels - settings["image_mean"]) / settings["image_std"]
    return torch.from_numpy(pixels).permute(2, 0, 1).float()


def _measure(process: _Processor) -> tuple[tuple[int, int], torch.Tensor, torch.Tensor]:
    """Return the height and width that a processor gives, and what it does to colours, from pictures of one colour.

    Colour c, from 0 to 1, becomes `black + sum(c[i] * mixing[i])`, for `mixing` (3, 3, 1, 1) and `black` (3, 1, 1).
    That covers any scaling and order of channels, and runs on the device where the processor takes one crop at a time.
    """
    colours = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), _TRIAL_COLOUR]
    results = torch.stack([process(Image.new("RGB", (DEFAULT_CROP_SIZE,) * 2, colour)) for colour in colours])
    if results.ndim != 4 or results.shape[1] != 3:
        raise ValueError(f"its image processor gives shape {tuple(results.shape[1:])}, not (3, height, width)")
    black, mixing = results[0, :, :1, :1], results[1:4, :, :1, :1] - results[0, :, :1, :1]
    expected = black + sum(value / 255 * mixing[channel] for channel, value in enumerate(_TRIAL_COLOUR))
    if not torch.allclose(results[4], expected, atol=1e-4 * float(mixing.abs().max())):
        raise ValueError("its image processor pads images, or does more to colours than scaling and ordering them")
    return (results.shape[2], results.shape[3]), mixing, black

"""A Hugging Face image model as an embedder."""

import math
from typing import Any

import torch
from torch.nn.functional import normalize

from indexer.errors import FramedexError
from indexer.mining.networks import DEFAULT_CROP_SIZE, Network


class HuggingFaceModel(Network):
    """A vision transformer or convolutional network, by its name on the hub or its folder."""

    description = (
        "a pretrained network. It tells apart what its training taught it to, "
        "which for a general image model is the kind of object first, and then its look."
    )

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        model, preprocessing = _load(name)
        self._model = model.to(self.device).eval()
        self.crop_size = _input_size(preprocessing)
        stated = preprocessing if preprocessing.get("do_normalize", True) else {}
        self._mean, self._deviation = (
            torch.tensor(stated.get(key) or neutral, device=self.device).reshape(-1, 1, 1)
            for key, neutral in (("image_mean", 0.0), ("image_std", 1.0))
        )

    def _vectors(self, images: torch.Tensor) -> torch.Tensor:
        """Return the class token, or the map's mean without one.

        At unit length, Euclidean distance ranks as cosine does.
        """
        states = self._states(images)
        has_class_token = states.ndim == 3 and math.isqrt(states.shape[1]) ** 2 < states.shape[1]
        return normalize(states[:, 0] if has_class_token else _as_maps(states).mean(dim=(2, 3)))

    def _maps(self, images: torch.Tensor) -> torch.Tensor:
        return _as_maps(self._states(images))

    def _states(self, images: torch.Tensor) -> torch.Tensor:
        # Not `pooler_output`: a classifier's checkpoint has no pooler, which then gets random weights.
        output = self._model(pixel_values=(images - self._mean) / self._deviation)
        if getattr(output, "last_hidden_state", None) is None:
            raise FramedexError(f"{self.name} gives no hidden states. Wrap it, and pass it as `module:callable`.")
        return output.last_hidden_state


def _as_maps(states: torch.Tensor) -> torch.Tensor:
    """Return the states as maps (n, C, h, w).

    In a transformer's (n, tokens, C), the patches follow any class and register tokens.
    """
    if states.ndim == 4:
        return states
    side = math.isqrt(states.shape[1])
    return states[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


def _load(name: str) -> tuple[torch.nn.Module, dict[str, Any]]:
    """Return the image model and its preprocessing settings. Neither the repository's code nor a pickle is ever run."""
    try:
        from safetensors import SafetensorError
        from transformers import AutoModel, ImageProcessingMixin
    except ImportError as error:
        remedy = "Run `pip install 'framedex[huggingface]'`"
        raise FramedexError(f"The embedder {name} needs transformers ({error}). {remedy}.") from None
    try:
        model = AutoModel.from_pretrained(name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32)
        model = getattr(model, "vision_model", model)  # The half of CLIP and its kin that sees.
        if model.main_input_name != "pixel_values":
            raise ValueError("it does not take images")
        preprocessing, _ = ImageProcessingMixin.get_image_processor_dict(name)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise FramedexError(
            f"The Hugging Face model {name} cannot be loaded: {str(error).strip().splitlines()[0]}\n"
            "Give the name or folder of an image model that has safetensors weights and no code of its own, "
            "or your own network as `module:callable`."
        ) from None
    return model, preprocessing


def _input_size(preprocessing: dict[str, Any]) -> int:
    cropped = preprocessing.get("crop_size") if preprocessing.get("do_center_crop", True) else None
    size = cropped or preprocessing.get("size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    return size if isinstance(size, int) else DEFAULT_CROP_SIZE

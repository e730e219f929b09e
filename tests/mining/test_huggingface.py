"""Tiny Hugging Face models with random weights, against their own image processors."""

import json

import numpy as np
import pytest
import torch

import indexer
from indexer import FramedexError
from indexer.mining.embedders import crop_shape, load_embedder
from tests.datasets import write_lasot

transformers = pytest.importorskip("transformers")

LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
BOTH = {"vision_config": VISION, "text_config": {**LAYERS, "vocab_size": 8}}
SQUARE, TALL = {"height": 32, "width": 32}, {"height": 256, "width": 128}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
SWIN = {"image_size": 32, "patch_size": 4, "embed_dim": 4, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
MOBILEVIT = {"image_size": 32, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.4}
EFFICIENTNET = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.4}

# The model's type and settings, its processor's class and settings, and its count of class tokens.
MODELS = {
    "mae": ("vit_mae", VISION, "ViT", {"size": SQUARE}, 1),
    "mobilevit": ("mobilevit", MOBILEVIT, "MobileViT", CROPPED, 0),
    "efficientnet": ("efficientnet", EFFICIENTNET, "EfficientNet", {"size": SQUARE}, 0),
    "tall": ("vit", {**LAYERS, "image_size": [256, 128], "patch_size": 16}, "ViT", {"size": TALL}, 1),
    "swin": ("swin", SWIN, "ViT", {"size": SQUARE}, 0),
    "clip": ("clip", BOTH, "CLIP", CROPPED, 1),
    "siglip": ("siglip", BOTH, "Siglip", {"size": SQUARE}, 0),
}


def save(folder, kind, settings, processor, preprocessing):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()
    model.save_pretrained(folder)
    stated = {"image_processor_type": f"{processor}ImageProcessor", **preprocessing}
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    return getattr(model, "vision_model", model)


def inputs_of(model, run):
    """Return the pixels that a model of this one's class gets during `run`, and what `run` returns."""
    seen, original = [], type(model).forward

    def forward(self, **given):
        seen.append(given["pixel_values"])
        return original(self, **given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model), "forward", forward)
        result = run()
    return torch.cat(seen), result


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_model_gets_its_own_processors_pixels_and_repeats(tmp_path, name):
    *saved, class_tokens = MODELS[name]
    model, embedder = save(tmp_path, *saved), load_embedder(str(tmp_path))
    assert embedder.crop_size == ((256, 128) if name == "tall" else 32)
    crops = np.random.default_rng(0).integers(0, 256, (3, *crop_shape(embedder), 3), np.uint8)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, do_resize=False, do_center_crop=False)
    expected = processor(images=list(crops), return_tensors="pt")["pixel_values"]
    pixels, vectors = inputs_of(model, lambda: embedder.embed(crops))
    torch.testing.assert_close(pixels, expected, atol=1e-5, rtol=0)
    np.testing.assert_array_equal(load_embedder(str(tmp_path)).embed(crops), vectors)

    order = {}
    if name == "mae":
        model.config.mask_ratio, order = 0.0, {"noise": torch.arange(16.0).expand(3, -1)}
    states = model(pixel_values=expected, **order).last_hidden_state
    if states.ndim == 3:
        maps = states[:, class_tokens:].mT.unflatten(2, (16, 8) if name == "tall" else (4, 4))
    else:
        maps = states
    wanted = torch.nn.functional.normalize(states[:, 0] if class_tokens else maps.mean((2, 3)))
    np.testing.assert_allclose(vectors, wanted, atol=1e-3)
    pooled = torch.nn.functional.adaptive_avg_pool2d(maps, 7)
    np.testing.assert_allclose(embedder.features(crops), pooled, atol=1e-3 * float(pooled.abs().max()))


def test_a_tall_model_mines_tall_crops(tmp_path):
    save(tmp_path / "model", *MODELS["tall"][:4])
    index = indexer.build(tmp_path / "index", write_lasot(tmp_path / "lasot", {"cat-1": 2, "dog-1": 2}))
    mined = indexer.mine(index, embedder=str(tmp_path / "model"), features=True)
    assert len(mined.table("neighbours").collect()) == 4


def test_a_processor_that_needs_torchvision_is_followed_by_its_settings(tmp_path):
    preprocessing = {"size": SQUARE, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.25, 2]}
    model = save(tmp_path, "dinov3_vit", VISION, "DINOv3ViT", preprocessing)
    embedder, crops = load_embedder(str(tmp_path)), np.full((1, 32, 32, 3), 255, np.uint8)
    pixels, _ = inputs_of(model, lambda: embedder.embed(crops))
    np.testing.assert_allclose(pixels[0, :, 0, 0], [1.8, 3.2, 0.35], atol=1e-5)


def test_a_processor_that_does_not_fit_its_model_is_refused(tmp_path):
    save(tmp_path, "vit", VISION, "ViT", {"size": TALL})
    with pytest.raises(FramedexError, match=r"cannot be used: .*256\*128"):
        load_embedder(str(tmp_path))


def test_a_checkpoint_may_lack_only_weights_that_are_not_used(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    save(tmp_path, "vit", VISION, "ViT", {"size": SQUARE})
    weights, crops = safetensors.load_file(file := tmp_path / "model.safetensors"), np.zeros((1, 32, 32, 3), np.uint8)
    whole = load_embedder(str(tmp_path)).embed(crops)

    def without(part):
        kept = {key: each.clone() for key, each in weights.items() if part not in key}
        safetensors.save_file(kept, file, {"format": "pt"})
        return load_embedder(str(tmp_path))

    np.testing.assert_array_equal(without("pooler").embed(crops), whole)
    with pytest.raises(FramedexError, match="may lack weights"):
        without("position_embeddings")


def test_a_model_with_random_results_is_refused(tmp_path, monkeypatch):
    model = save(tmp_path, "vit", {**VISION, "hidden_dropout_prob": 0.5}, "ViT", {"size": SQUARE})
    monkeypatch.setattr(type(model), "eval", lambda self: self.train())
    with pytest.raises(FramedexError, match="random"):
        load_embedder(str(tmp_path))

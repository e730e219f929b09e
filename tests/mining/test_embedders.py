import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from indexer import FramedexError
from indexer.mining.embedders import load_embedder


def noise(count, size):
    return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)


def stripes(size, colour, shift=0, upright=True):
    crop = np.zeros((size, size, 3), np.uint8)
    crop[:, (np.arange(size) + shift) % 14 < 7] = colour
    return crop if upright else crop.transpose(1, 0, 2)


def test_the_default_keeps_a_shifted_copy_nearer_than_another_colour_or_direction():
    embedder, red, blue = load_embedder(None), (200, 30, 30), (30, 30, 200)
    size = embedder.crop_size
    crops = [stripes(size, red), stripes(size, red, 2), stripes(size, blue), stripes(size, red, upright=False)]
    reference, *others = embedder.embed(np.stack(crops))
    shifted, recoloured, turned = np.linalg.norm(others - reference, axis=1)
    assert 2 * shifted < min(recoloured, turned)


def test_the_default_treats_each_crop_alone_and_takes_blank_ones():
    embedder = load_embedder(None)
    crops = noise(4, embedder.crop_size)
    crops[1], crops[2] = 0, 255
    for method in (embedder.embed, embedder.features):
        together = method(crops)
        assert together.dtype == np.float32
        assert np.isfinite(together).all()
        np.testing.assert_allclose(together, np.concatenate([method(crop[None]) for crop in crops]), atol=1e-5)


def test_default_features_lie_where_the_pixels_do():
    embedder = load_embedder(None)
    crop, cell = np.zeros((1, embedder.crop_size, embedder.crop_size, 3), np.uint8), embedder.crop_size // 7
    crop[0, cell : 2 * cell, 5 * cell : 6 * cell] = 255
    features = embedder.features(crop)
    assert features.shape == (1, 14, 7, 7)
    assert np.argwhere(features[0, 0] > 0.5).tolist() == [[1, 5]]


def test_the_default_does_not_import_torch():
    code = "import sys, indexer.mining.embedders as e; e.load_embedder(None); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_callable_gets_rgb_from_0_to_1_across_batches():
    def identity(images):
        return images

    identity.crop_size = 14
    embedder, crops = load_embedder(identity), noise(37, 14)
    assert embedder.crop_size == 14
    np.testing.assert_allclose(embedder.embed(crops), crops.mean(axis=(1, 2)) / 255, atol=1e-5)
    cells = crops.reshape(37, 7, 2, 7, 2, 3).mean(axis=(2, 4)).transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(embedder.features(crops), cells, atol=1e-5)


def test_a_module_in_training_runs_as_in_evaluation_and_is_left_in_training():
    network = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.Dropout())
    embedder, crops = load_embedder(network), noise(3, 8)
    np.testing.assert_allclose(embedder.embed(crops), crops.mean(axis=(1, 2)) / 255, atol=1e-4)
    assert all(part.training for part in network.modules())
    assert network[0].num_batches_tracked == 0


def test_a_network_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_network.py").write_text("def corner(images):\n    return images[:, :, 0, 0].half()\n")
    monkeypatch.chdir(tmp_path)
    embedder, crops = load_embedder("my_network:corner"), noise(2, 224)
    assert (embedder.name, embedder.crop_size) == ("my_network:corner", 224)
    assert embedder.embed(crops).dtype == np.float32
    np.testing.assert_allclose(embedder.embed(crops), crops[:, 0, 0] / 255, atol=1e-3)
    with pytest.raises(FramedexError, match="mine without features"):
        embedder.features(crops)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda images: {"out": images}, "returned a dict"),
        (lambda images: images[:, 0], r"shape \(16, 8, 8\)"),
        (lambda images: images[:1], "for 16 images"),
        (lambda images: images[:, :0], r"shape \(16, 0, 8, 8\)"),
        (lambda images: images / 0, "NaN or infinity"),
        (lambda images: torch.ones(len(images), len(images)), "16 channels and then 4"),
    ],
)
def test_a_wrong_result_is_named(network, message):
    with pytest.raises(FramedexError, match=message):
        load_embedder(network).embed(noise(20, 8))


@pytest.mark.parametrize(
    ("spec", "device", "message"),
    [
        ("no_such_module:network", "cpu", "cannot be imported"),
        ("math:no_such_name", "cpu", "cannot be imported"),
        ("math:pi", "cpu", "not callable"),
        ("torch.nn:Identity", "cpu", "is a class"),
        (3, "cpu", "An embedder is"),
        ("torch:relu", "abacus", "cannot be used"),
        ("torch:relu", "cuda:99", "cannot be used"),
    ],
)
def test_a_wrong_choice_is_named(spec, device, message):
    with pytest.raises(FramedexError, match=message):
        load_embedder(spec, device)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(FramedexError, match="pip install transformers"):
        load_embedder(str(tmp_path))


def save_model(folder, kind, **settings):
    """A tiny model with random weights, whose images have 28 pixels a side and run from -2 to 2."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()
    model.save_pretrained(folder)
    preprocessing = {"crop_size": {"height": 28, "width": 28}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return model


@torch.no_grad()
def hidden_states(model, crops):
    return model(pixel_values=torch.tensor(crops).permute(0, 3, 1, 2) / 255 * 4 - 2).last_hidden_state.numpy()


LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = {**LAYERS, "image_size": 28, "patch_size": 4}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("dinov2", VISION), ("dinov2_with_registers", VISION), ("clip", {"vision_config": VISION, "text_config": LAYERS})],
)
def test_a_transformer_gives_its_class_token_and_its_patches(tmp_path, kind, settings):
    model, crops = save_model(tmp_path, kind, **settings), noise(3, 28)
    states, embedder = hidden_states(getattr(model, "vision_model", model), crops), load_embedder(str(tmp_path))
    assert embedder.crop_size == 28
    expected = states[:, 0] / np.linalg.norm(states[:, 0], axis=1, keepdims=True)
    np.testing.assert_allclose(embedder.embed(crops), expected, atol=1e-4)
    np.testing.assert_allclose(embedder.features(crops)[:, :, 6, 5], states[:, -2], atol=1e-4)


def test_a_convolutional_model_gives_its_mean(tmp_path):
    model = save_model(tmp_path, "resnet", embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    embedder, crops = load_embedder(str(tmp_path)), noise(3, 28)
    means = hidden_states(model, crops).mean(axis=(2, 3))
    np.testing.assert_allclose(embedder.embed(crops), means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-4)
    assert embedder.features(crops).shape == (3, 8, 7, 7)


def test_pickled_weights_are_refused(tmp_path):
    torch.save(save_model(tmp_path, "dinov2", **VISION).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(FramedexError, match=r"no file named model\.safetensors"):
        load_embedder(str(tmp_path))


def test_a_model_with_its_own_code_is_refused(tmp_path):
    pytest.importorskip("transformers")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("raise SystemExit('the code ran')")
    with pytest.raises(FramedexError, match="custom code"):
        load_embedder(str(tmp_path))


def test_a_text_model_is_refused(tmp_path):
    save_model(tmp_path, "bert", **LAYERS)
    with pytest.raises(FramedexError, match="does not take images"):
        load_embedder(str(tmp_path))

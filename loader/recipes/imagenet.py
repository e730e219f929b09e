"""Classification and MoCo (He et al., 2020; Chen et al., 2020), on stills or on the frames of videos.

`size` is the crop's side in pixels. A random crop covers from `min_area` to all of the image, with an aspect within
`aspect`. `brightness`, `contrast` and `saturation` are how far their factors may be from 1, and `hue` is in degrees.
"""

from functools import partial

from loader.arguments import check_number, check_share, check_whole, number_pair
from loader.recipes.recipe import Recipe, named
from loader.samplers.images import Images
from loader.targets.steps import Normalize
from loader.views.colour import Blur, Grey, Jitter
from loader.views.images import CentreCrop, ImageCrops, RandomCrop

_ASPECT = (0.75, 1.333)


@named
def moco_v1(
    *,
    size: int = 224,
    views: int = 2,
    min_area: float = 0.2,
    aspect: tuple[float, float] = _ASPECT,
    p_grey: float = 0.2,
    p_jitter: float = 1.0,
    brightness: float = 0.4,
    contrast: float = 0.4,
    saturation: float = 0.4,
    hue: float = 144,
    p_flip: float = 0.5,
    exact: bool = False,
    normalize: bool = True,
) -> Recipe:
    """`views` (B, views, 3, size, size) from one decode: crop, grey, colour jitter and flip."""
    check_share(p_grey=p_grey)
    colours = Grey(p_grey), _jitter(p_jitter, brightness, contrast, saturation, hue)
    return _recipe(ImageCrops(_random_crop(min_area, aspect), size, exact, p_flip, colours, views), normalize)


@named
def moco_v2(
    *,
    size: int = 224,
    views: int = 2,
    min_area: float = 0.2,
    aspect: tuple[float, float] = _ASPECT,
    p_jitter: float = 0.8,
    brightness: float = 0.4,
    contrast: float = 0.4,
    saturation: float = 0.4,
    hue: float = 36,
    p_grey: float = 0.2,
    p_blur: float = 0.5,
    blur_sigma: tuple[float, float] = (0.1, 2.0),
    blur_taps: int = 23,
    p_flip: float = 0.5,
    exact: bool = False,
    normalize: bool = True,
) -> Recipe:
    """`views` (B, views, 3, size, size) from one decode: crop, colour jitter, grey, Gaussian blur and flip."""
    check_share(p_grey=p_grey, p_blur=p_blur)
    if blur_taps < 1 or blur_taps % 2 != 1:
        raise ValueError(f"blur_taps must be odd and positive, got {blur_taps!r}")
    jitter = _jitter(p_jitter, brightness, contrast, saturation, hue)
    colours = jitter, Grey(p_grey), Blur(p_blur, number_pair("blur_sigma", blur_sigma, positive=True), blur_taps)
    return _recipe(ImageCrops(_random_crop(min_area, aspect), size, exact, p_flip, colours, views), normalize)


@named
def imagenet_train(
    *,
    size: int = 224,
    min_area: float = 0.08,
    aspect: tuple[float, float] = _ASPECT,
    p_flip: float = 0.5,
    exact: bool = False,
    normalize: bool = True,
) -> Recipe:
    """`images` (B, 3, size, size) and `labels`: a random crop and a flip."""
    return _recipe(ImageCrops(_random_crop(min_area, aspect), size, exact, p_flip), normalize)


@named
def imagenet_eval(*, size: int = 224, short_edge: int = 256, exact: bool = True, normalize: bool = True) -> Recipe:
    """`images` and `labels`, once and in order: the centre of the image scaled to `short_edge`."""
    check_whole(1, size=size)
    check_whole(size, short_edge=short_edge)
    return _recipe(ImageCrops(CentreCrop(short_edge), size, exact), normalize, training=False)


def _recipe(view: ImageCrops, normalize: bool, training: bool = True) -> Recipe:
    check_whole(1, size=view.size, views=1 if view.views is None else view.views)
    check_share(p_flip=view.p_flip)
    steps = (Normalize(("images", "views")),) if normalize else ()
    return Recipe(partial(Images, shuffle=training), view, steps, training)


def _random_crop(min_area: float, aspect: tuple[float, float]) -> RandomCrop:
    check_share(min_area=min_area)
    return RandomCrop(min_area, number_pair("aspect", aspect, positive=True))


def _jitter(p_jitter: float, brightness: float, contrast: float, saturation: float, hue: float) -> Jitter:
    check_share(p_jitter=p_jitter, brightness=brightness, contrast=contrast, saturation=saturation)
    check_number(0, hue=hue)
    return Jitter(p_jitter, brightness, contrast, saturation, hue)

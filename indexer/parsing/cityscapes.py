"""Cityscapes' classes, and how its instance ids name them."""

# The classes that have instances, by label id. Their numbers from 1, in this order, are what models are given.
CLASSES = dict(
    enumerate(("person", "rider", "car", "truck", "bus", "caravan", "trailer", "train", "motorcycle", "bicycle"), 24)
)
CLASS_NUMBERS = {name: number for number, name in enumerate(CLASSES.values(), 1)}
# An instance's value is its label id times this, plus its number. A lower value is a bare label id.
FIRST_INSTANCE = 1000


def class_of(value: int) -> str | None:
    """Return the class of an instance or a crowd. Other values, such as road or sky, have none."""
    return CLASSES.get(value // FIRST_INSTANCE or value)

"""Seeded ways to spoil a file's bytes."""

import gzip
import json
import re
from contextlib import suppress

NUMBERS = (0, -1, 0.5, 2**22, 2**31, 2**63, -(2**63), 10**30, 10**400, 1e308, float("inf"), float("nan"))
TEXTS = ("", "x", "7", "../x", "/x", "%s", "\0", "\ud800", "²", "x" * 5000)
VALUES = (*NUMBERS, *TEXTS, None, True, [], {}, [[]], [None], ["x"], [[1], 2], [1, 2, 3, 4], {"id": []})


def cut(data, random):
    return data[: random.randrange(len(data) + 1)]


def flip_bytes(data, random):
    spoilt = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 8)) if data else 0):
        spoilt[random.randrange(len(data))] ^= random.choice((1 << random.randrange(8), random.randrange(256)))
    return bytes(spoilt)


def drop_or_double_a_line(data, random):
    lines = data.splitlines(keepends=True) or [b""]
    at = random.randrange(len(lines))
    return b"".join([*lines[:at], lines[at] * random.choice((0, 2)), *lines[at + 1 :]])


def replace_a_word(data, random):
    words = list(re.finditer(rb"[\w.]+", data))
    if not words:
        return data
    word, other = random.choice(words), str(random.choice(NUMBERS * 2 + TEXTS)).encode(errors="surrogatepass")
    return data[: word.start()] + other + data[word.end() :]


def replace_a_value(data, random):
    with suppress(ValueError):  # Only JSON has values.
        document = [json.loads(data)]
        container, key = random.choice(list(_places(document)))
        if isinstance(container, dict) and random.random() < 0.2:
            value = container.pop(key)
            container.update({str(random.choice(NUMBERS + TEXTS)): value} if random.random() < 0.5 else {})
        else:
            container[key] = random.choice(VALUES)
        return json.dumps(document[0]).encode()
    return replace_a_word(data, random)


def _places(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _places(value)


def damage(data, random):
    """A packed file is mostly spoilt inside, where the damage gets past the checksum."""
    if data.startswith(b"\x1f\x8b") and random.random() < 0.8:
        return gzip.compress(damage(gzip.decompress(data), random), mtime=0)
    for _ in range(random.choice((1, 1, 2))):
        data = random.choice((cut, flip_bytes, drop_or_double_a_line, *[replace_a_value] * 4))(data, random)
    return data

import indexer

_PIECES = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"-", b"1e999", b"nan", b"9" * 30, b"../", b" ", b"\t"]


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(data) + 1)
        data[start : start + random.choice([0, 1, 1, 8, 200])] = random.choice([*_PIECES, b"", random.randbytes(2)])
    return bytes(data)


def assert_tables_or_named_problem(path, source):
    try:
        outcome = str(indexer.build(path, source, workers=1).problems.select("kind").collect().rows())
    except indexer.FramedexError as error:
        outcome = str(error)
    assert "unreadable_sequence" not in outcome
    assert "the sequence is left out:" not in outcome

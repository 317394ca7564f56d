"""Random changes that tend to land on a parser's limits."""

from contextlib import contextmanager

_EDGES = [
    *(bytes([value]) for value in (0, 1, 2, 4, 15, 16, 17, 63, 64, 127, 128, 255)),
    *(b"\0\0", b"\xff\xff", b"\x80\x00", b"\x80\x10", b"\x81\x10", b"\xff\xff\xff\xff\x0f"),
    *(b"\x80" * 5, bytes(8), b"\xff" * 8),
]


def mutate(rng, data, words=(), within=None):
    """One to four changes in the first `within` bytes. `words` are worth writing anywhere."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at = rng.randrange(min(len(data), within or len(data)) + 1)
        word = rng.choice(words if words and rng.random() < 0.5 else _EDGES)
        match rng.randrange(9):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 2 if at < len(data):
                data[at] = (data[at] + rng.choice((-2, -1, 1, 2))) % 256
            case 3:
                del data[at:]
            case 4:
                del data[at : at + rng.randint(1, 8)]
            case 5:
                data[at:at] = rng.choice((word, data[at : at + rng.randint(1, 40)]))
            case 6:
                data[at : at + 2] = rng.randbytes(2)
            case _:
                data[at : at + len(word)] = word
    return bytes(data)


def sometimes_mutate(rng, data, share=0.5, **how):
    return mutate(rng, data, **how) if rng.random() < share else data


@contextmanager
def showing(data):
    try:
        yield
    except Exception as error:
        error.add_note(f"input: {data.hex()}")
        raise

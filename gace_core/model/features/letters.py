"""Sums a text's runs of letters into a vector.

A sentence model reads a text's meaning, and only its beginning. These runs hold its brands, prices
and set phrases, in any language and wherever they stand.
"""

from collections.abc import Sequence

import numpy as np

from gace_core.model.arrays import unit_length

WIDTH = 512
SHORTEST_RUN = 2
LONGEST_RUN = 4
MOST_CHARACTERS = 5000
ODD, HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def letter_vectors(texts: Sequence[str]) -> np.ndarray:
    """Return [texts, WIDTH] at unit length. Each distinct run adds 1 or −1 to one number."""
    plain = [" ".join(text[:MOST_CHARACTERS].casefold().split()) for text in texts]
    letters = np.frombuffer("".join(plain).encode("utf-32-le"), np.uint32).astype(np.uint64)
    text = np.repeat(np.arange(len(plain), dtype=np.uint64), list(map(len, plain)))
    hashes, runs = letters * ODD, []
    for length in range(SHORTEST_RUN, LONGEST_RUN + 1):
        hashes = (hashes[:-1] ^ (hashes[:-1] >> HALF) ^ letters[length - 1 :]) * ODD
        first, last = text[: len(hashes)], text[length - 1 :]
        runs.append((first << HALF | hashes >> HALF)[first == last])
    distinct = np.unique(np.concatenate(runs)).astype(np.int64)
    places = (distinct >> 32) * WIDTH + (distinct >> 1) % WIDTH
    sums = np.bincount(places, 1 - 2 * (distinct & 1), len(plain) * WIDTH)
    return unit_length(sums.reshape(-1, WIDTH).astype(np.float32))

"""Give each worker its own random numbers. Python sees only to the `random` module's functions."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headroom_runtime.telemetry.heap import instances

LARGEST_CHOSEN_SEED = 2**64  # numpy takes 128 bits from the system when it is given none


class Seeds:
    """A generator that the app seeded is left alone, as every worker's import would repeat it."""

    def __init__(self) -> None:
        self.of_python: dict[int, random.Random] = {}
        self.of_numpy: list[Any] = []

    @contextmanager
    def noting_unseeded(self) -> Iterator[None]:
        kind: Any = random.Random
        seed = kind.seed

        def seed_and_note(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, a, version)
            self.of_python.pop(id(generator), None)
            if a is None:
                self.of_python[id(generator)] = generator

        kind.seed = seed_and_note
        yield
        kind.seed = seed
        for generator in instances("numpy.random", "BitGenerator"):
            entropy = getattr(getattr(generator, "seed_seq", None), "entropy", None)
            if isinstance(entropy, int) and entropy > LARGEST_CHOSEN_SEED:
                self.of_numpy.append(generator)

    def renew(self) -> None:
        for generator in self.of_python.values():
            generator.seed()
        for bits in self.of_numpy:
            bits.state = type(bits)().state

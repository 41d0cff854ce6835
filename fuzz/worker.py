"""One target under atheris: `python -m fuzz.worker TARGET CORPUS_OR_FILE [LIBFUZZER_FLAGS]`."""

import sys
from importlib import import_module
from pathlib import Path
from random import Random

import atheris

from fuzz.mutation import with_odd_value


def mutate(data: bytes, most: int, seed: int) -> bytes:
    random = Random(seed)
    changed = with_odd_value(data, random) if random.random() < 0.5 else None
    return changed[:most] if changed else atheris.Mutate(data, most)


def main(name: str, corpus: str, *flags: str) -> None:
    with atheris.instrument_imports(include=["keepwarm"], exclude=["keepwarm.simulator"]):
        target = import_module(f"fuzz.{name}")
    if Path(corpus).is_dir():
        for number, seed in enumerate(target.seeds()):
            Path(corpus, f"seed-{number}").write_bytes(seed)
    arguments = [name, corpus, f"-max_len={target.LONGEST}", *flags]
    atheris.Setup(arguments, target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

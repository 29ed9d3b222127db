"""The process of a named calculator: it answers each line of JSON with one."""

import json
import os
import sys
from functools import cache
from typing import Any

from matexplore.errors import one_line
from matexplore.oracles.relaxation import Laboratory


def _calculator(name: str, device: str) -> Any:
    if name == "chgnet":
        from chgnet.model import CHGNetCalculator

        return CHGNetCalculator(use_device=device)
    if name == "sevennet":
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator("7net-0", device=device)
    if name == "mace":
        from mace.calculators import mace_mp

        return mace_mp(device=device, default_dtype="float64")
    from ase.calculators.emt import EMT

    return EMT()


def serve(name: str, device: str) -> None:
    answers, laboratory = (
        os.fdopen(os.dup(1), "w"),
        cache(lambda: Laboratory(_calculator(name, device))),
    )
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    for line in sys.stdin:
        try:
            answer = laboratory().answer(**json.loads(line))
        except Exception as error:  # calculators raise errors of every kind
            answer = {"error": f"{name}: {one_line(error)}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])

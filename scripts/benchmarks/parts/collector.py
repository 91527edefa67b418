"""The collector alone, on simulated records. `iowatch bench` measures; this takes the medians.

That command prints one JSON object for each figure: `name`, `value`, `unit`, and, where there is a
budget, `at_most` or `at_least`.
"""

import json

from ..harness import Bench, output, part


@part("collector")
def collector(bench: Bench) -> None:
    """The collector's share of a core, and its growth with the rate and the size of the machine"""
    rounds = bench.repeat(lambda: output(bench.binary, "bench").splitlines())
    for lines in zip(*rounds, strict=True):
        figures = [json.loads(line) for line in lines]
        first = figures[0]
        bench.figure(
            first["name"],
            [figure["value"] for figure in figures],
            first["unit"],
            at_most=first.get("at_most"),
            at_least=first.get("at_least"),
        )

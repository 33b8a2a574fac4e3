"""Whole processes: `retrodict fit` against a SciPy script, and `retrodict --help`."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from ..report import Row, Table

ROUNDS = 7
SSE = "19.872"  # A fit that does not print this has not done the job.


def time_commands(commands: dict[Row, list], expected: str) -> list[Row]:
    """Each row with its command's best time. A first round, not counted, fills the caches."""
    with tempfile.TemporaryDirectory() as cache:
        rounds = [
            [time_command(command, expected, cache) for command in commands.values()]
            for _ in range(1 + ROUNDS)
        ]
    times = zip(*rounds[1:], strict=True)
    return [replace(row, seconds=min(t)) for row, t in zip(commands, times, strict=True)]


def time_command(command: list, expected: str, cache: str) -> float:
    environment = os.environ | {"RETRODICT_CACHE": cache}
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    seconds = time.perf_counter() - start
    if done.returncode or expected not in done.stdout:
        raise RuntimeError(f"{command} did not print {expected!r}:\n{done.stdout}{done.stderr}")
    return seconds


def run() -> Iterator[Table]:
    print("Timing commands", file=sys.stderr)
    retrodict = shutil.which("retrodict", path=sysconfig.get_path("scripts")) or "retrodict"
    model, table = (files("retrodict.demos") / name for name in ("pinene.py", "pinene.csv"))
    script = Path(__file__).parents[1] / "scipy_pinene.py"

    fits = {
        Row("Retrodict", "`retrodict fit`"): [retrodict, "fit", model, table],
        Row("SciPy script", "pandas, odeint", target=1 / 2.5): [sys.executable, script, table],
    }
    caption = (
        "From start to exit: read the α-pinene table, fit it, and print the rates with standard "
        "errors. The target is at most 2.5 times the script. "
        f"Best of {ROUNDS} interleaved rounds, with warm caches."
    )
    yield Table("The fit command", caption, time_commands(fits, SSE))

    helps = {
        Row("Retrodict", "`retrodict --help`"): [retrodict, "--help"],
        Row("Python alone", "`python -c pass`"): [sys.executable, "-c", "pass"],
    }
    yield Table("Help", f"Best of {ROUNDS} interleaved rounds.", time_commands(helps, ""))

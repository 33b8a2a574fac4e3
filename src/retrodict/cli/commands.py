"""The commands and their options. Each imports what it needs when it runs, so help is instant."""

import io
import json
import math
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import demos
from ..errors import DataError
from .failures import reported
from .model_file import load_model

app = typer.Typer(
    help="Fit simulations written in plain NumPy to measurements, with exact gradients.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from .. import __version__

        print(f"retrodict {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Take the options that come before a command."""


@app.command()
def fit(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL.py", help="A Python file that defines `model`.")
    ],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, TSV or xlsx table.")],
    start: Annotated[
        list[str] | None, typer.Option(metavar="k=V", help="Start parameter k at V.")
    ] = None,
    fix: Annotated[
        list[str] | None, typer.Option(metavar="k=V", help="Hold parameter k at V.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=HEADER", help="Find the model's NAME in the column HEADER."),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Call the model for each group of rows in turn."),
    ] = None,
    starts: Annotated[
        int, typer.Option(metavar="N", min=1, help="Search from N starts, all but one random.")
    ] = 1,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The seed of those starts.")] = 0,
    noise: Annotated[str, typer.Option(metavar="KIND", help="normal or lognormal.")] = "normal",
    sigma: Annotated[
        str | None,
        typer.Option(metavar="S", help="The noise's size: a number, a column's name, or 'fit'."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", file_okay=False, help="Write result.json, fit.png and report.html here."
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, not as a table.")
    ] = False,
) -> None:
    """Fit a model to a table of measurements.

    --start, --fix and --column may be repeated. V is a number, or a list such as [1,0.5].
    """
    if noise.lower().replace("-", "") not in ("normal", "lognormal"):
        raise typer.BadParameter(f"{noise!r} is not normal or lognormal.", param_hint="--noise")
    first, fixed = _values(start, "--start"), _values(fix, "--fix")
    columns = _pairs(column, "--column", "NAME=HEADER")
    with reported():
        with redirect_stdout(sys.stderr):  # What the model prints must not spoil the result.
            function = load_model(model)
            from ..fitting.fit import fit

            result = fit(
                function,
                data,
                start=first,
                fixed=fixed,
                columns=columns,
                group=group,
                noise=noise,
                sigma=_number_or_text(sigma),
                starts=starts,
                seed=seed,
            )
            text = result.to_json() if as_json else result.summary()
        print(text, flush=True)
        if out is not None:
            with redirect_stdout(sys.stderr):
                result.save(out / "result.json")
                result.plot(out / "fit.png")
                result.report(out / "report.html", f"{model.name} fitted to {data.name}")
                print(f"Wrote result.json, fit.png and report.html in {out}")
    if not result.success:
        if as_json:
            print(f"Error: {result.warnings[0]}", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def simulate(
    model: Annotated[Path, typer.Argument(metavar="MODEL.xml", help="A model in SBML.")],
    until: Annotated[float, typer.Option(metavar="T", help="Simulate from time 0 to T.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="ID=V", help="Give ID the value V, or start it there."),
    ] = None,
    points: Annotated[
        int, typer.Option(metavar="N", min=2, max=1_000_000, help="The rows of the table.")
    ] = 101,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", file_okay=False, help="Write simulation.csv and simulation.png here."
        ),
    ] = None,
) -> None:
    """Simulate an SBML model, and print the quantities that change.

    --set may be repeated. For a species, S is its amount and [S] its concentration.
    """
    if not 0 < until < math.inf:
        raise typer.BadParameter(f"{until:g} is not a positive time.", param_hint="--until")
    values = {}
    for name, text in _pairs(settings, "--set", "ID=V").items():
        values[name] = value = _number_or_text(text)
        if isinstance(value, str) or math.isnan(value):
            raise typer.BadParameter(
                f"{text!r}, given for {name}, is not a number such as 0.5.", param_hint="--set"
            )
    with reported():
        import numpy as np

        from ..sbml import load
        from . import time_course

        loaded = load(model)
        rows, curve = (np.arange(n) * until / (n - 1) for n in (points, time_course.CURVE_POINTS))
        results = loaded.simulate(np.concatenate([rows, curve]), values)
        names = time_course.changing(loaded, results)
        table = {name: column[:points] for name, column in results.items()}
        if out is not None:  # First, since a reader such as `head` may end the printing early.
            curves = {name: results[name][points:] for name in names}
            time_course.write_table(rows, table, out / "simulation.csv")
            time_course.write_plot(curve, curves, names, loaded.name, out / "simulation.png")
            print(f"Wrote simulation.csv and simulation.png in {out}", file=sys.stderr)
        print(time_course.aligned_table(rows, table, names), flush=True)


@app.command()
def run(
    program: Annotated[Path, typer.Argument(metavar="PROGRAM.phyk", help="A Physika program.")],
    dump: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", dir_okay=False, help="Write its numeric globals here."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Seed its random variables.")
    ] = None,
) -> None:
    """Check a Physika program, and run it."""
    if dump is not None and dump.suffix == ".phyk":
        raise typer.BadParameter(f"{dump} is a program; name a .json file.", param_hint="--dump")
    with reported():
        from ..physika import load
        from ..physika.errors import TypeErrors

        try:
            loaded = load(program, run=False, seed=seed)
        except TypeErrors as errors:
            print(errors.report(), flush=True)
            raise
        print("  ✓ No type errors found", flush=True)
        try:
            loaded.run()
        finally:
            sys.stdout.flush()
        if dump is not None:
            loaded.dump(dump)


@app.command()
def demo(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The demo to run; none lists them.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, help="Write its files here.")
    ] = Path("out"),
    mesh: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For `bunny`: your own mesh of tetrahedra.")
    ] = None,
) -> None:
    """List the worked examples, or run one."""
    catalogue = demos.catalogue()
    if name is None:
        width = max(map(len, catalogue))
        for known, purpose in catalogue.items():
            print(f"{known:<{width}}  {purpose}")
        print(f"\nRun one with `retrodict demo NAME`. The scripts are in {demos.FOLDER}")
        return
    if name not in catalogue:
        choices = ", ".join(catalogue)
        raise typer.BadParameter(f"there is no demo {name!r}; try {choices}.", param_hint="NAME")
    if mesh is not None and name != "bunny":
        raise typer.BadParameter(f"the demo {name!r} takes no mesh.", param_hint="--mesh")
    with reported():
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot write in {out}: {error.strerror}.") from None
        import_module(f"{demos.__name__}.{name}").main(out, *([mesh] if mesh else []))
        print(f"The files are in {out}. The script is {demos.FOLDER / name}.py", file=sys.stderr)


def _pairs(texts: list[str] | None, option: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise typer.BadParameter(f"{text!r} is not of the form {form}.", param_hint=option)
        if name in pairs:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=option)
        pairs[name] = value
    return pairs


def _number_or_text(text: str | None) -> Any:
    try:
        return text and float(text)
    except ValueError:
        return text


def _values(texts: list[str] | None, option: str) -> dict[str, Any]:
    values = {}
    for name, text in _pairs(texts, option, "k=V").items():
        try:
            if text.startswith("[") or text.isdecimal():
                values[name] = json.loads(text) if text.startswith("[") else int(text)
            else:
                values[name] = float(text)
        except ValueError:
            raise typer.BadParameter(
                f"{text!r}, given for {name}, is not a number such as 0.5 or a list such as "
                "[1,0.5].",
                param_hint=option,
            ) from None
    return values


def main() -> None:
    """Run the command. Exit status: 0 done, 1 failed, 2 wrong usage, 130 interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
    app(prog_name="retrodict")

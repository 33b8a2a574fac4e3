"""Measure Retrodict against its peers, and print the results as Markdown."""

import argparse
import pkgutil
from importlib import import_module
from inspect import signature
from pathlib import Path

from . import cases
from .report import environment


def main() -> None:
    modules = {
        found.name: import_module(f"{cases.__name__}.{found.name}")
        for found in pkgutil.iter_modules(cases.__path__)
    }
    width = max(map(len, modules))
    listing = [
        f"  {name:{width}}  {module.__doc__.splitlines()[0]}" for name, module in modules.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=f'{__doc__}\nThe peers come from `pip install ".[bench]"`.',
        epilog="\n".join(["cases:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the cases to run (default: all)")
    parser.add_argument(
        "--bunnies",
        type=Path,
        metavar="DIR",
        help="a folder with bunny_small.msh and bunny_large.msh (default: generated meshes)",
    )
    parser.add_argument(
        "--sbml-suite",
        type=Path,
        metavar="DIR",
        help="the SBML Test Suite's folder of semantic cases (default: skip them)",
    )
    arguments = parser.parse_args()
    names = arguments.names or list(modules)
    for name in names:
        if name not in modules:
            parser.error(f"no case is called {name!r}; choose from {', '.join(modules)}")

    print(environment(), flush=True)
    for name in names:
        run = modules[name].run
        for table in run(
            **{folder: getattr(arguments, folder) for folder in signature(run).parameters}
        ):
            print(f"\n{table}", flush=True)


if __name__ == "__main__":
    main()

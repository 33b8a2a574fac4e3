"""Measure Retrodict against its peers, and print the results as Markdown."""

import argparse
import pkgutil
from importlib import import_module

from . import cases
from .report import environment


def main() -> None:
    modules = {
        found.name: import_module(f"{cases.__name__}.{found.name}")
        for found in pkgutil.iter_modules(cases.__path__)
    }
    listing = [f"  {name:16}{module.__doc__.splitlines()[0]}" for name, module in modules.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=f'{__doc__}\nThe peers come from `pip install ".[bench]"`.',
        epilog="\n".join(["cases:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the cases to run (default: all)")
    names = parser.parse_args().names or list(modules)
    for name in names:
        if name not in modules:
            parser.error(f"no case is called {name!r}; choose from {', '.join(modules)}")

    print(environment(), flush=True)
    for name in names:
        for table in modules[name].run():
            print(f"\n{table}", flush=True)


if __name__ == "__main__":
    main()

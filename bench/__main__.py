"""Measures lakefront against its targets. Each module of bench/topics is a topic; docs/contributing.md has more."""

import argparse
import importlib
import pkgutil
import sys
import traceback

from bench import topics
from bench.run import OUTPUT, Bench, Figure, machine


def main() -> None:
    modules = {
        module.name: importlib.import_module(f"{topics.__name__}.{module.name}")
        for module in pkgutil.iter_modules(topics.__path__)
    }
    listing = "\n".join(f"  {name:12} {str(module.__doc__).splitlines()[0]}" for name, module in modules.items())
    parser = argparse.ArgumentParser(
        "make bench ARGS=", epilog=f"topics:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("topic", nargs="*", help="all of them unless given")
    parser.add_argument("--quick", action="store_true", help="small sizes: shows that it runs, not how fast")
    arguments = parser.parse_args()
    if unknown := set(arguments.topic) - set(modules):
        parser.error(f"no topic {', '.join(unknown)}: choose from {', '.join(modules)}")

    print(", ".join(f"{name}: {fact}" for name, fact in machine().items()))
    figures: list[Figure] = []
    failed = []
    for name in arguments.topic or modules:
        print(f"\n{name}: {str(modules[name].__doc__).splitlines()[0]}", flush=True)
        try:
            with Bench(name, quick=arguments.quick) as bench:
                modules[name].run(bench)
            figures += bench.figures
        except Exception:
            traceback.print_exc()
            failed.append(name)

    verdicts = [figure.met for figure in figures if figure.met is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met. The figures are in {OUTPUT}.")
    if arguments.quick:
        print("This was a quick run: its figures do not count.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

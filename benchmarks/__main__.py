"""Lists the benchmarks, or runs one.

python -m benchmarks                    # every benchmark, with what it measures
python -m benchmarks NAME --help        # its arguments and its method
python -m benchmarks NAME ARGUMENT ...
"""

import ast
import runpy
import sys
from pathlib import Path


def descriptions() -> dict[str, str]:
    """Return each benchmark's docstring. It is not imported, since that takes seconds."""
    sources = {
        path.stem: path.read_text("utf-8") for path in Path(__file__).parent.glob("[!_]*.py")
    }
    return {
        name: ast.get_docstring(ast.parse(source)) or ""
        for name, source in sorted(sources.items())
        if '__name__ == "__main__"' in source
    }


def main(arguments: list[str]) -> int:
    known = descriptions()
    if not arguments or arguments[0] not in known:
        print(__doc__)
        for name, description in known.items():
            print(f"{name:18}{description.splitlines()[0]}")
        return 0 if arguments in ([], ["--help"]) else 2
    name, *rest = arguments
    takes_none = f"python -m benchmarks {name}" in map(str.strip, known[name].splitlines())
    if rest == ["--help"] or not (rest or takes_none):
        print(known[name])
        return 0 if rest else 2
    sys.argv = arguments
    runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

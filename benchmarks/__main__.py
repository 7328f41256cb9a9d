"""`python -m benchmarks [NAME ...]` prints each figure as a line of JSON. Run nothing beside it."""

import json
import sys
from pkgutil import resolve_name

# Each is a function that yields rows. With no names given, those of the interfaces run.
INTERFACES = {
    "headline": "speed:headline",
    "freshness": "live:freshness",
    "idle": "live:idle",
    "commands": "commands:commands",
    "serving": "serving:rows",
    "join": "files:joins",
    "replay-evaluate": "files:others",
    "shapes": "speed:shapes",
    "policies": "speed:policies",
    "mapping": "speed:mapping",
    "scenarios": "commands:scenarios",
}
OTHERS = {
    "peers": "speed:peers",
    "growth": "state:growth",
    "restore": "state:restore",
    "two-workers": "state:two_workers",
    "flood": "state:flood",
    "trickle": "state:trickle",
}


def main(names: list[str]) -> None:
    known = INTERFACES | OTHERS
    names = list(known) if names == ["all"] else names or list(INTERFACES)
    if unknown := set(names) - known.keys():
        sys.exit(f"no benchmark is called {min(unknown)}: choose from all, {', '.join(known)}")
    for name in names:
        for row in resolve_name(f"benchmarks.{known[name]}")():
            short = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in row.items()}
            print(json.dumps({"benchmark": name} | short), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

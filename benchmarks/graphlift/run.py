"""graphlift end to end, beside `torch.compile` in the same run. With no argument it runs every part."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import peers  # isort: skip
import capture_costs
import latency
import overheads

PARTS = {
    "models": capture_costs.scoreboard,
    "recompile": capture_costs.recompile,
    "depth": capture_costs.depth,
    "fresh": capture_costs.fresh_process,
    "calls": overheads.calls,
    "inductor": latency.inductor,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--chart", type=Path, help="draw the models' figures in this SVG file")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(PARTS)}")
    peers.warm_up()
    for name in arguments.parts or PARTS:
        results = PARTS[name]()
        if name == "models" and arguments.chart:
            import chart

            chart.draw(results, arguments.chart)


if __name__ == "__main__":
    main()

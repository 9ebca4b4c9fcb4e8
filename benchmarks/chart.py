"""Draws docs/speed.png from the first table of docs/benchmarks.md, so that the two agree."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
SHOWN = r"(NMS|Soft-NMS|WBF|NMW), about|NMS, 1,000,000|IoU|Rotated NMS, 20"


def main():
    table = (DOCS / "benchmarks.md").read_text().split("\n\n|")[1].split("\n\n")[0]
    cells = [line.strip("| ").split(" | ") for line in table.splitlines()]
    rows = [row[:4] for row in reversed(cells) if re.match(SHOWN, row[0])]
    ratios = [float(row[3].strip("×").replace(",", "")) for row in rows]
    figure = Figure(figsize=(10, 3.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row[0] for row in rows], [r - 1 for r in ratios], left=1, color="#2a7ab9")
    axes.bar_label(bars, [f"{ratio}  ({ours}; {peer})" for _, ours, peer, ratio in rows], padding=4)
    axes.set(xscale="log", xlim=(1, 300 * max(ratios)))
    axes.set_xticks([1, 10, 100, 1000], ["1×", "10×", "100×", "1,000×"])
    axes.set_title("Times faster than the fastest other library, on one CPU thread", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.minorticks_off()
    figure.savefig(DOCS / "speed.png")


if __name__ == "__main__":
    main()

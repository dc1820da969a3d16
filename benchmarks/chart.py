"""Draws docs/images/performance.png from the tables in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
_HEADER = "| Hardware | Work | Peer | Speed |"
_ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \| ([^|]+) \| ([\d.]+)x ", re.MULTILINE)


def main() -> None:
    tables = [block for block in (DOCS / "performance.md").read_text().split("\n\n") if block.startswith(_HEADER)]
    rows = [row for table in tables for row in _ROW.findall(table)][::-1]
    labels = [f"{hardware}: {work}, against {peer}".replace("`", "") for hardware, work, peer, _ in rows]
    speeds = [float(row[3]) for row in rows]
    figure, axes = plt.subplots(figsize=(11, 0.28 * len(rows) + 1), layout="constrained")
    bars = axes.barh(labels, speeds, color=["#2a7ab0" if speed >= 1 else "#c8553d" for speed in speeds], height=0.65)
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="grey", linewidth=0.6, zorder=0)
    axes.set(xlabel="kreg's speed relative to the peer", xlim=(0, max(speeds) * 1.1), ymargin=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/performance.png", dpi=100)


if __name__ == "__main__":
    main()

"""Draws docs/images/performance.png from the table of targets in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
# | hardware | work | peer | target | measured | ...
_ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \| ([^|]+) \| ([\d.]+)x \| \**([\d.]+)x", re.MULTILINE)


def main() -> None:
    rows = _ROW.findall((DOCS / "performance.md").read_text())[::-1]
    labels = [f"{hardware}: {work}, against {peer}".replace("`", "") for hardware, work, peer, _, _ in rows]
    targets, measured = ([float(row[column]) for row in rows] for column in (3, 4))
    figure, axes = plt.subplots(figsize=(11, 0.32 * len(rows) + 1), layout="constrained")
    colours = ["#2a7ab0" if got >= wanted else "#c8553d" for got, wanted in zip(measured, targets, strict=True)]
    axes.barh(labels, measured, color=colours, height=0.65)
    for label, got, wanted in zip(labels, measured, targets, strict=True):
        axes.text(max(got, wanted) + 0.04, label, f"{got:.2f}x", va="center")
    axes.scatter(targets, labels, marker="|", s=220, color="black", label="target", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.6, zorder=0)
    axes.set(xlabel="kreg's speed relative to the peer", xlim=(0, max(measured) * 1.1), ymargin=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "images/performance.png", dpi=100)


if __name__ == "__main__":
    main()

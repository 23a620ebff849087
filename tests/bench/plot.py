"""Draws the bandwidth of the size sweep: plot.py ROWS.json PICTURE.svg"""

import importlib
import json
import sys
from collections import defaultdict
from pathlib import Path

pyplot = importlib.import_module("matplotlib.pyplot")
lines: dict[str, dict[int, float]] = defaultdict(dict)
for row in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
    if row["bytes"] and row["verdict"] != "failed":
        lines["Gradwire"][row["bytes"]] = row["ours"]["median"]
        lines[row["peer"]][row["bytes"]] = min(each["median"] for each in row["settings"].values())
if not lines:
    sys.exit("there is nothing to draw: run sweep_size")

pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gradwire"})
figure, axes = pyplot.subplots(figsize=(7.5, 4.2), layout="constrained")
for (name, seconds), marker in zip(lines.items(), "os^D", strict=False):
    axes.plot(
        seconds.keys(),
        [size / time / 1e9 for size, time in seconds.items()],
        marker=marker,
        label=name,
    )
axes.set_xscale("log", base=2)
sizes = [size for size in lines["Gradwire"] if size >= 1 << 10]
labels = [f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" for size in sizes]
axes.set_xticks(sizes, labels, fontsize=8)
axes.set(title="All-reduce of fp32 on two ranks", xlabel="size", ylabel="GB/s", ylim=0)
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})

"""Draws the models' steps, or else the size sweep: plot.py ROWS.json PICTURE.svg"""

import importlib
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

MODELS = {"gpt2": "GPT-2 through Trainer", "dlrm": "DLRM", "resnet": "ResNet-50"}
pyplot = importlib.import_module("matplotlib.pyplot")
pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gradwire"})
#: By case, each contender's figure.
figures: dict[str, dict[str, float]] = defaultdict(dict)
sizes: dict[str, int] = {}


def draw_models() -> Any:
    figure, grid = pyplot.subplots(2, len(MODELS), figsize=(9, 4.4), layout="constrained")
    measures = ("step", "ms a step", 1e3), ("peak", "peak memory, MiB", 1)
    for row, (measure, label, scale) in zip(grid, measures, strict=True):
        for axes, (model, title) in zip(row, MODELS.items(), strict=True):
            found = figures[f"model_{model}_{measure}"]
            colors = ["tab:blue" if name == "Gradwire" else "silver" for name in found]
            bars = axes.barh(list(found), [scale * each for each in found.values()], color=colors)
            axes.bar_label(bars, fmt="{:,.0f}", padding=2)
            axes.set(
                title=title if measure == "step" else "", xlabel=label, xticks=[], xmargin=0.25
            )
            axes.invert_yaxis()
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def draw_bandwidth() -> Any:
    figure, axes = pyplot.subplots(figsize=(7.5, 4.2), layout="constrained")
    for name, marker in zip(figures[next(iter(sizes))], "os^D", strict=False):
        rates = {
            size: size / figures[case][name] / 1e9
            for case, size in sizes.items()
            if name in figures[case]
        }
        axes.plot(rates.keys(), rates.values(), marker=marker, label=name)
    axes.set_xscale("log", base=2)
    ticks = [size for size in sizes.values() if size >= 1 << 10]
    labels = [f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" for size in ticks]
    axes.set_xticks(ticks, labels, fontsize=8)
    axes.set(title="All-reduce of fp32 on two ranks", xlabel="size", ylabel="GB/s", ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


for row in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
    if row["verdict"] != "failed":
        figures[row["name"]]["Gradwire"] = row["ours"]["median"]
        figures[row["name"]][row["peer"]] = min(each["median"] for each in row["settings"].values())
        if row["bytes"]:
            sizes[row["name"]] = row["bytes"]
if not sizes and not any(name.startswith("model_") for name in figures):
    sys.exit("there is nothing to draw: run model or sweep_size")
picture = draw_bandwidth() if sizes else draw_models()
picture.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})

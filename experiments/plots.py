"""The two kinds of plot."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.slicing import METRICS


def score_bars(scores: pd.DataFrame) -> Figure:
    """A panel per metric: each method's mean as a bar, and its cases as dots."""
    methods = list(scores["method"].unique())
    by_case = scores.groupby(["method", "case"])[METRICS].mean()
    figure = Figure(figsize=(10, 1 + 0.32 * len(methods)), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(METRICS), sharey=True), METRICS, strict=True):
        for row, method in enumerate(methods):
            values = by_case.loc[method, metric]
            axes.barh(
                row,
                values.mean(),
                color="#6baed6" if method.startswith(("CB-SLICE", "Default")) else "#cccccc",
            )
            axes.plot(values, row + np.linspace(-0.25, 0.25, len(values)), ".", color="#333333", markersize=3)
        axes.set(title=metric, xlim=(-0.02, 1.02), ylim=(len(methods) - 0.4, -0.6))
        axes.set_yticks(range(len(methods)), methods)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def sweep_lines(means: pd.DataFrame) -> Figure:
    """A panel per configuration, from means indexed by configuration and number of slices."""
    panels = means.groupby(level=0, sort=False)
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (name, panel) in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        panel = panel.droplevel(0)
        axes.plot(panel["Scaled loss"], "k--", label="Scaled loss")
        axes.plot(panel[METRICS], "o-", label=METRICS)
        axes.set(title=name, xlabel="Number of slices", xticks=panel.index, ylim=(-0.02, 1.02))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure

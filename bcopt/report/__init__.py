"""Pictures of networks, solves and studies, and a model's report as one HTML page.

The plots need matplotlib, from the ``plot`` extra. The report needs no extra.
"""

from bcopt.report.network import plot_network
from bcopt.report.page import write_report
from bcopt.report.plots import (
    plot_coefficients,
    plot_coverage,
    plot_critical_difference,
    plot_errors,
    plot_explanation,
    plot_itcan,
    plot_performance_profile,
    plot_progress,
)

__all__ = [
    "plot_coefficients",
    "plot_coverage",
    "plot_critical_difference",
    "plot_errors",
    "plot_explanation",
    "plot_itcan",
    "plot_network",
    "plot_performance_profile",
    "plot_progress",
    "write_report",
]

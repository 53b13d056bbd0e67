"""Count what any network costs, and check it against a budget."""

from asczoo.complexity.auditing import audit
from asczoo.complexity.budget import DCASE2022, DCASE2024, DCASE2025, Budget
from asczoo.complexity.measuring import foldable_norms
from asczoo.complexity.report import FrontendCost, Layer, Report

__all__ = [
    "DCASE2022",
    "DCASE2024",
    "DCASE2025",
    "Budget",
    "FrontendCost",
    "Layer",
    "Report",
    "audit",
    "foldable_norms",
]

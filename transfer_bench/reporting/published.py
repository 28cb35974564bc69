"""The figures that papers print, to set beside measured ones."""

import pandas as pd

from ..errors import unknown
from ..files import CONFIGS

Published = dict[tuple[str, str, int, str, int], float]
"""Percentages by method, surrogate, step, victim and budget in grey levels."""


def read_published(table: str | None) -> Published:
    if table is None:
        return {}
    figures = pd.read_csv(CONFIGS / "published.csv", comment="#")
    if table not in set(figures["table"]):
        raise unknown("published table", table, figures["table"].unique())
    own = figures[figures["table"] == table]
    return own.set_index(["method", "surrogate", "step", "victim", "levels"])["success"].to_dict()

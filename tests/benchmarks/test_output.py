"""The benchmark's intervals, and the tables that it writes into the docs."""

import numpy as np

from benchmarks.output import publish
from benchmarks.photos import Judged
from benchmarks.ratios import norm_ratio, sooner


def judged(seconds, norm=1.0, fooled=True):
    return Judged(np.array([fooled]), {"l2": np.array([norm])}, seconds, None)


def test_drift_that_both_sides_share_leaves_no_doubt():
    ours, theirs = (Judged.joined([judged(factor * drift) for drift in (1, 2, 3, 4)]) for factor in (1, 10))
    assert sooner(ours, theirs) == "10.0 (10.0–10.0)"
    assert sooner(ours, Judged.joined([judged(25)] * 4)) == "10.0 (3.8–26.0)"


def test_norms_are_compared_where_both_succeed():
    ours = Judged.joined([judged(1, 2), judged(1, 8), judged(1, 100)])
    assert norm_ratio(ours, Judged.joined([judged(1), judged(1), judged(1, fooled=False)])).startswith("4.00 (")


def test_a_table_replaces_only_its_own_machines():
    page = "Before\n<!-- auto -->\n<!-- end -->\nBetween\n<!-- equal -->\n<!-- end -->\n"
    for machine, table in (("a CPU", "| 1 |\n"), ("a GPU", "| 2 |\n"), ("a CPU", "| 3 |\n")):
        page = publish(page, "auto", machine, table)
    tables = "\nOn a CPU:\n\n| 3 |\n\nOn a GPU:\n\n| 2 |\n\n"
    assert page == f"Before\n<!-- auto -->\n{tables}<!-- end -->\nBetween\n<!-- equal -->\n<!-- end -->\n"


def test_rows_for_other_models_stay():
    page, heading = "<!-- auto -->\n<!-- end -->", "| model | n |\n| --- | --- |\n"
    for rows in ("| a | 1 |\n| b | 2 |\n| b | 3 |\n", "| b | 4 |\n"):
        page = publish(page, "auto", "a CPU", heading + rows)
    assert f"{heading}| a | 1 |\n| b | 4 |\n\n" in page

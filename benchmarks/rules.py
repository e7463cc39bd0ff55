"""How well the segments' rules agree with them, beside scikit-learn's tree, and what they cost.

STREAMCLUSTER_DATA=... python -m benchmarks.rules
"""

import logging
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import pandas as pd

from streamcluster.jobs import rules
from tests.jobs.test_rules import CUSTOMER_TABLES, agreement, by_scikit_learn, segmented

KS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 20)


def tables():
    folder = Path(os.environ["STREAMCLUSTER_DATA"], "tables")
    for name, options in CUSTOMER_TABLES.items():
        yield name, pd.read_csv(folder / name, **options)
    sales = pd.read_parquet(folder / "online_retail.parquet")
    sales["Spend"] = sales["Quantity"] * sales["UnitPrice"]
    wanted = {"last": ("InvoiceDate", "max"), "orders": ("InvoiceNo", "nunique")}
    customers = sales.groupby("CustomerID").agg(**wanted, spend=("Spend", "sum"))
    yield "online_retail, by customer", customers.reset_index(drop=True)


def main():
    logging.disable(logging.WARNING)
    seconds, rules_of = [], rules.rules_of

    def timed(*arguments):
        began = time.thread_time()
        found = rules_of(*arguments)
        seconds.append(time.thread_time() - began)
        return found

    print(f"Percentage points ahead of scikit-learn at k = {KS}")
    for name, table in tables():
        margins = []
        for k in KS:
            with (
                tempfile.TemporaryDirectory() as folder,
                mock.patch.object(rules, "rules_of", timed),
            ):
                found = segmented(folder, table, k)
            margins.append(agreement(table, *found) - by_scikit_learn(table, *found))
        shown = " ".join(f"{100 * margin:+.2f}" for margin in margins)
        slowest = 1000 * max(seconds[-len(KS) :])
        middle = 1000 * seconds[3 - len(KS)]
        print(f"{name}: {shown}; {middle:.0f} ms at k=5, at most {slowest:.0f}")


if __name__ == "__main__":
    main()

"""Segments by recency, frequency and spend, from transactions of any size.

python pipelines/rfm.py sales.parquet CustomerID InvoiceDate InvoiceNo Quantity UnitPrice out/
"""

import sys

import dask.dataframe as dd

from streamcluster import run_job

if __name__ == "__main__":
    path, customer, time, order, quantity, price, output = sys.argv[1:]
    lines = dd.read_parquet(path, columns=[customer, time, order, quantity, price])
    lines = lines.dropna(subset=[customer]).assign(spend=lambda f: f[quantity] * f[price])
    orders = lines.groupby([customer, order]).agg({time: "max", "spend": "sum"}).reset_index()
    table = orders.groupby(customer).agg({time: "max", order: "count", "spend": "sum"}).persist()
    table["recency"] = (table[time].max().compute() - table[time]).dt.days
    table = table.rename(columns={order: "frequency"}).drop(columns=time).reset_index()
    summary = run_job({"input": table, "output": output, "id": customer, "n_clusters": 5})
    print(f"See {summary['path']}/report.html")

# From PostgreSQL and back, every night. The password comes from PGPASSWORD or ~/.pgpass.
input: ${WAREHOUSE:-postgresql://analyst@localhost/shop}
query: >
  SELECT customer_id, spend, age
  FROM customer_snapshots
  WHERE day = DATE '${run_date}'
output: ${DATA}/segments
write_to: ${WAREHOUSE:-postgresql://analyst@localhost/shop}
write_table: customer_segments
id: customer_id
n_clusters: 4
gates:
  max_row_drop: 0.2
  max_splits: 0
keep_runs: 30

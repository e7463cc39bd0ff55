# Retrain every night. Segments keep their numbers, and a bad input never replaces a good run.
input: ${DATA}/customers/${run_date}
output: ${DATA}/segments
id: customer_id
n_clusters: 4
memory_limit: 2GB
features:
  spend: {weight: 1.5}
names:
  0: Regulars
gates:
  max_row_drop: 0.2
  min_segment_share: 0.01
  max_drift: 3
keep_runs: 30

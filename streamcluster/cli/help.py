"""The help of those options that are no parameters of an estimator."""

CLUSTER_HELP = {
    "scheduler": "The address of a Dask scheduler to run on.",
    "workers": "Start this many local worker processes.",
    "tls_ca": "The certificate authority's file, for a tls:// scheduler.",
    "tls_cert": "Our certificate's file.",
    "tls_key": "Our private key's file.",
}
TABLE_HELP = {
    "id": "The column that identifies each row.",
    "columns": "Use these columns only.",
    "exclude": "Columns to leave out.",
    "rename": "Columns that have another name than in the model or the last run: OLD=NEW,OLD=NEW.",
    "prepare": "true or false: whether columns are imputed, scaled and encoded.",
    "missing_values": "More spellings of a missing value.",
    "gaps": "What becomes of a row with a missing value: skip, fill or error.",
    "closing_rows": "detect leaves out totals and notes below a CSV table; keep clusters them.",
    "delimiter": "Of a CSV file.",
    "encoding": "Of a CSV file that is not Unicode, such as cp1252.",
    "header_row": "The line of a CSV file that names the columns; 0 if none does.",
    "sheet": "The sheet of a workbook to read.",
    "query": "The SQL that gives the rows, when the input is a database.",
    "table_version": "An older version of a Delta table, or a snapshot or tag of an Iceberg table.",
    "decimal": "The decimal mark in numbers kept as text.",
    "date_order": "How to read 01/02/2027: dmy or mdy.",
}
WEIGHT_HELP = "What weights each row: a column, a cube's variable or coordinate, or 'cos(lat)'."
OUTPUTS = {
    "carry": "Columns to copy to the results. Of these, only a sole vector stays a feature.",
    "describe": "Columns to total for each segment and not to cluster on, such as revenue.",
    "top": "Also write this many nearest segments of each row, with their distances.",
    "exemplars": "How many of each segment's nearest rows to keep. [default: 10; fewer at large k]",
    "partition": "Write the assignments in a folder for each segment, sorted by distance.",
    "write_to": "Also write the assignments to this PostgreSQL URL, .duckdb file or Delta folder.",
    "write_table": "The table in that database: NAME or SCHEMA.NAME.",
}

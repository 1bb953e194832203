about: The unusable rows of the files that the other tables were read from.
columns:
  source: [string, The file.]
  record: [string, "The row as JSON: its configured columns, or all cells if they do not line up."]
  reason: [string, The column and the cause.]
  row: [bigint, The line of a CSV file or the row of a Parquet file; 0 for Delta.]
  input: [string, "`impressions`, `ads`, `users` or `placements`."]
  checksum: [string, Checksum of the file.]

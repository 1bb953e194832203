about: The unusable rows of the files that the other tables were read from.
columns:
  source: [string, The file.]
  record: [string, "The row as JSON: its configured columns, or all cells if they do not line up."]
  reason: [string, The column and the cause.]
  row: [bigint, As in `impressions`.]
  input: [string, "`impressions`, `clicks`, `conversions`, `ads`, `users` or `placements`."]
  checksum: [string, Checksum of the file.]

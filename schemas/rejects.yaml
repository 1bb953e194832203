about: >-
  The unusable rows of the input files, each with its `source`, `row`, `record` and `reason`.
columns:
  source: [string, The file.]
  record: [string, "The row as JSON: its configured columns, or all cells if they do not line up."]
  reason: [string, The column and the cause.]
  row: [bigint, Its line or row in the file.]
  input: [string, "The input, such as `impressions` or `ads`."]
  checksum: [string, Checksum of the file.]

about: The catalogue as last read, one row per ad. Configured text and attributes follow.
columns:
  ad_id: [string, The ad.]

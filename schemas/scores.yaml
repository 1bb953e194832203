about: >-
  The rows of the last `score --pairs`. With a conversion model, `conversion`,
  `conversion_uncertainty` and `conversion_value` follow.
columns:
  user_id: [string, As in `impressions`.]
  ad_id: [string, As in `impressions`.]
  page_id: [string, As in `impressions`.]
  score: [double, The predicted click probability; null for an ad without an embedding or an unknown page.]
  model_version: [string, As in `recommendations`.]
  source_file: [string, As in `impressions`.]
  source_row: [bigint, As in `impressions`.]
  uncertainty: [double, As in `recommendations`.]

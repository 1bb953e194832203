about: >-
  One row for each row of the last `score --pairs`. With a conversion model, three columns follow:
  `conversion` (the conversions for each click), `conversion_uncertainty`, and `conversion_value`
  (what one is expected to be worth).
columns:
  user_id: [string, As given.]
  ad_id: [string, As given.]
  page_id: [string, As given.]
  score: [double, The predicted click probability; null for an ad without an embedding or an unknown page.]
  model_version: [string, The version that scored it.]
  source_file: [string, The file that the row came from.]
  source_row: [bigint, As in `impressions`.]
  uncertainty: [double, As in `recommendations`.]

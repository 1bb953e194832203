about: Each user's best new ads on each page, from the last `score` or `nightly`.
columns:
  user_id: [string, The user.]
  page_id: [string, The page.]
  rank: [int, Counts from 1.]
  ad_id: [string, An ad that is active and not warm.]
  score: [float, The predicted click probability.]
  model_version: [string, The version that scored it.]

about: >-
  Each user's best cold ads on each page, from the last `score` or `nightly`.
columns:
  user_id: [string, As in `impressions`.]
  page_id: [string, As in `impressions`.]
  rank: [int, "Counts from 1. With `scoring.explore` it follows a draw, not `score`."]
  ad_id: [string, An ad that is active and not warm.]
  score: [float, The predicted click probability.]
  model_version: [string, The version that scored it.]
  uncertainty: [float, "The standard deviation of the ad's effect, on the logit scale."]
  is_explored: [boolean, A draw has put it ahead of a candidate with a higher score.]

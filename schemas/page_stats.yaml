about: >-
  The mean statistics of each page's ads.
columns:
  page_id: [string, The page.]
  ads: [bigint, Distinct ads shown on it.]
  log_impressions: [double, Mean of ln(1 + impressions).]
  log_users: [double, Mean of ln(1 + distinct users).]
  click_rate: [double, Mean of the shrunk clicks per impression.]
  user_click_rate: [double, Mean of the shrunk clicking users per user.]

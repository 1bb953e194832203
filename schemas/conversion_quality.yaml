about: >-
  How good the served conversion scores were, by the day on which the ads were shown.
columns:
  day: [date, As in `impressions`.]
  page_id: [string, As in `impressions`.]
  ads: [string, As in `quality`.]
  clicks: [double, "The clicks that were measured, with weights."]
  maturity: [double, "The share of their conversions that has had the time to arrive."]
  conversions: [double, "The conversions that have arrived, with weights."]
  predicted: [double, The conversions that were predicted to have arrived by now.]
  calibration: [double, "`predicted` over `conversions`."]
  auc: [double, As in `quality`.]
  log_loss: [double, As in `quality`.]

about: The backtest's score for every test row and arm. It lies under `evaluation/`.
columns:
  model: [string, The CTR model.]
  embedding: [string, "The ad embedding, or `baseline` for your own `baseline_score`."]
  seed: [int, The seed of weights and hold-out.]
  user_id: [string, As in `impressions`.]
  ad_id: [string, As in `impressions`.]
  page_id: [string, As in `impressions`.]
  time: [timestamp, As in `impressions`.]
  is_new: [boolean, The ad has no impression in the training part.]
  is_new_to_page: [boolean, "It has some, but none on this page."]
  click: [int, The label.]
  weight: [double, "The configured weight, or 1."]
  score: [double, The predicted click probability.]

about: One row per ad that is in the catalogue or the log.
columns:
  ad_id: [string, The ad.]
  ad_index: [int, "Counts from 0: the ads with history in id order, then the others."]
  has_history: [boolean, Whether the ad has an impression before the cut-off.]
  semantic: [array<float>, "s: from text and attributes. Unit length, or zero without either."]
  interaction: [array<float>, "u: the four statistics of `page_stats`, then `has_history`."]
  page: [array<float>, "p: unit length."]
  cold_page: [array<float>, The p that the ad would have without history.]
  counts: [array<float>, "For each of 5 folds of users: impressions, clicks, users, clicking users, and the clicks that an average ad would have had on its pages."]
  bookings: [int, How many pages it is booked on.]
  booking: [array<float>, "b: which pages it is booked on. Unit length, or zero without any."]
  shown_on: [array<string>, The pages it was shown on.]
  content_hash: [string, "Checksum of its text, attributes and bookings."]

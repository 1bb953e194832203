about: >-
  The pages that each ad is booked on. An ad that has lost all its bookings keeps them, with
  `_is_dropped`.
columns:
  ad_id: [string, The booked ad.]
  page_id: [string, The page.]
  time: [timestamp, From when the booking is known; null unless configured.]

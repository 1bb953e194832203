about: >-
  The pages that each ad is booked on, as last read. An ad that has lost all its bookings keeps
  them with `_is_dropped`, as in `ads`.
columns:
  ad_id: [string, The booked ad.]
  page_id: [string, The page.]
  time: [timestamp, From when the booking is known; null unless configured.]

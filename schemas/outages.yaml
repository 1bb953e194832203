about: The periods whose click rate was too far from the usual one to be real. Their rows stay in `impressions`, and count for nothing.
columns:
  page_id: [string, The page; null for all pages.]
  start: [timestamp, The period's first moment.]
  end: [timestamp, The moment after its last.]
  click_rate: [double, Its click rate when it was found.]
  usual_rate: [double, "The click rate of the week before, or in the first log that of the days around it."]
  is_accepted: [boolean, "The change has been accepted as real, so its rows count."]
  label: [string, "`click`, or `conversion` for a period in which conversions went unrecorded or were too many. Its rates are then the conversions over those that the clicks let expect, in hundredths."]

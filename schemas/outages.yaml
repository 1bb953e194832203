about: >-
  The periods whose rows cannot be real, and count for nothing.
columns:
  page_id: [string, The page; null for all pages.]
  start: [timestamp, "The period's bounds, of which the end is exclusive."]
  end: [timestamp, "The period's bounds, of which the end is exclusive."]
  click_rate: [double, Its click rate when it was found.]
  usual_rate: [double, The rate that it was held against.]
  is_accepted: [boolean, "The change has been accepted as real, so its rows count."]
  label: [string, "`click` or `conversion`. For the latter, the rates are real over expected conversions, in hundredths."]
  cause: [string, "`rate` or null for a page or the whole log; `no_views`, `strangers`, `jump` or `silence` for some ads."]
  subject: [string, "Those ads in words, such as an advertiser's name."]
  ad_ids: [array<string>, Their ids; empty for all ads.]
  is_ongoing: [boolean, "The conversions are still missing, even if `end` has passed."]

"""The file that names one matching set of an export's files, relative to `exports/`."""

LIVE_POINTER, VERSION_POINTER = "live.json", "export.json"
# This key of a pointer names the list of all the set's files, with their sizes.
FILE_LIST = "files"
# With a number, these keys name the layers of the live statistics.
SUMS = "sums_"
# This comes before the keys of the conversion model and of its statistics.
OF_CONVERSIONS = "conversion_"
# This key names the ads' recent results, which only `advise` reads.
TOTALS = "totals"
# A frozen model has no cutoff. This key names the time before which its scores hold the clicks.
KNOWN_UNTIL = "known_until"
# The users of this key take the place of those of `users`, whose cutoff the next key then names.
RECENT_USERS, USERS_CUTOFF = "recent_users", "users_cutoff"
# This column keeps a user's history valid however the ads are numbered.
AD_KEY = "ad_key"

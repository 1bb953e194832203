about: >-
  The users' profiles, as last read.
columns:
  user_id: [string, The user.]

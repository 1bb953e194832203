about: Profiles as last read, one row per user. Configured attributes follow.
columns:
  user_id: [string, The user.]

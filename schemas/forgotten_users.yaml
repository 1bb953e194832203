about: >-
  The hashed ids of the users that `forget` has removed.
columns:
  digest: [string, "SHA-256 of the user's id, in hexadecimal."]

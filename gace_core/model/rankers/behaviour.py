"""What the sequence models read of a user's past."""

BEHAVIOUR_COLUMNS = ("history", "gaps", "activity")
ACTIVITY_NUMBERS = 2

"""What the rows of a table claim, whichever columns said it."""

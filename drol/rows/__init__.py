"""A user's frame as the arrays that the method works on."""

"""Each operator's inputs, and how its peers do the same work on them."""

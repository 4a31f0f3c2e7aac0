"""Who gets memory and the device next."""

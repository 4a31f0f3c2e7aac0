"""Flags, their values, and the limits that follow from them."""

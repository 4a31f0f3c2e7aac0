"""What an operator needs from a CPU or a GPU."""

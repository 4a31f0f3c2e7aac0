"""The one sequence of stages that every call takes, and the remote tensors."""

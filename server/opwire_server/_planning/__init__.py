"""A program's checks, plan and cost."""

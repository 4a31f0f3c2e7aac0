"""The built-in operators: one folder for each family."""

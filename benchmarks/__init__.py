"""opwire against what a user would pick instead. docs/performance.md has the method."""

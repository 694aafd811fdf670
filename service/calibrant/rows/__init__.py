"""What a row is: its fields, the container, the tasks, and the checks on what callers send."""

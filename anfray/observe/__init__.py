"""What users see of a program: its plan and its metrics."""

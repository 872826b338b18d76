"""What users see of a program: its plan."""

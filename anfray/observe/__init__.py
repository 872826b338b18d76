"""What users see of a program: its plan, its progress, its trace and its metrics."""

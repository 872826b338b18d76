"""Rules for Python's built-ins and standard library. Importing a module registers its rules."""

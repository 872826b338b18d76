"""Generated programs, compared with CPython. `python -m tests.generated --help` describes longer runs."""

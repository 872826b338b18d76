"""The walk over a function's syntax tree. Importing `statements`, `expressions` and `generators` registers them."""

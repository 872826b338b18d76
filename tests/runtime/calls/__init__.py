"""What a call does, in process and on real Ray actors alike. One Ray serves the whole package."""

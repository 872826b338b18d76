"""The CPU backend: machine form rendered as LLVM text, compiled for the host, and entered from Python."""

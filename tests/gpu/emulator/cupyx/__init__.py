"""As much of CuPy's extensions as anfray uses."""

import threading
from contextlib import contextmanager


class _Settings(threading.local):
    linalg = "ignore"


settings = _Settings()


@contextmanager
def errstate(*, linalg):
    before, settings.linalg = settings.linalg, linalg
    try:
        yield
    finally:
        settings.linalg = before

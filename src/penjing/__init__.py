"""Penjing: from raw Chinese and English domain text to a safe training set and a small, evaluated language model.

Each command is a function here. `__init__.pyi` lists them, and each is imported when it is first used.
"""

import lazy_loader

from penjing.core.cores import wait_quietly_if_busy

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
wait_quietly_if_busy()

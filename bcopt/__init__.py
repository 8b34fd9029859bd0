"""Bayesian network classifiers learned by mixed-integer programming."""

import lazy_loader

__version__ = "0.4.0"

# The public names stand in `__init__.pyi`. Each is imported when it is first used, so that the
# command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

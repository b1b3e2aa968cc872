"""Qualify a local language-model deployment, with every benchmark case as a pytest test.

The names in `__init__.pyi` are the whole public interface of the package. Each is imported at first use,
since this module loads into every pytest run. shiftedx-bench imports it before pytest starts, hence:
PYTEST_DONT_REWRITE
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

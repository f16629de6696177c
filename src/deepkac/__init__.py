"""Deep solvers for semilinear PDEs, and McKean-Vlasov simulation and estimation, with error bars.

The public names are listed once, in `__init__.pyi`, and imported on first use: torch and Lightning
take seconds to load, and the command line's help and config errors should not wait for them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

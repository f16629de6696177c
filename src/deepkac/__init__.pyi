from .core.checkpoints import Checkpoints as Checkpoints
from .core.errors import DeepkacError as DeepkacError
from .core.errors import InputError as InputError
from .core.errors import NumericalError as NumericalError
from .core.estimate import Estimate as Estimate
from .core.training import Runtime as Runtime

"""The config group `method`: each solver with each of its networks, so that one key sweeps them all."""

lazy from hydra.core.config_store import ConfigStore

from deepkac.pde.solvers.options import SOLVERS

METHODS = {
    f"{solver}-{network}" if network else solver: {"solver": solver}
    | ({"network": network} if network else {})
    for solver, listing in SOLVERS.items()
    for network in (listing.networks if len(listing.networks) > 1 else [""])
}


def register_methods() -> None:
    for name, choices in METHODS.items():
        defaults = [{f"override /{group}": choice} for group, choice in choices.items()]
        ConfigStore.instance().store(name, {"defaults": defaults}, group="method", package="_global_")

"""The parts of a simulation: the scheme, the boundary, and the checks that choose its step."""

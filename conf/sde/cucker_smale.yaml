# Flocking: positions, then velocities. null keeps the function's default.
_target_: deepkac.particles.catalogue.cucker_smale
coupling: null
gamma: null
sigma: null
spread: null
dim: null

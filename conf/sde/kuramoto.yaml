# Phases that attract each other. null keeps the function's default.
_target_: deepkac.particles.catalogue.kuramoto
coupling: null
sigma: null
spread: null

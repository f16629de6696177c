# dX = (a + bX) dt + s X^γ dW. null keeps the function's default.
_target_: deepkac.particles.catalogue.ckls
a: null
b: null
s: null
gamma: null
x0: null
spread: null

_target_: pinn.PINN
steps: null
batch: null

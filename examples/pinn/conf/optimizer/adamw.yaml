_target_: torch.optim.AdamW
_partial_: true
lr: 3e-3

"""What a McKean-Vlasov model is made of: its state, law, kernels and parameters."""

"""Path-dependent McKean-Vlasov equations: simulation and estimation."""

"""The Monte Carlo engine: tables of energies, moves, kernels and chains."""

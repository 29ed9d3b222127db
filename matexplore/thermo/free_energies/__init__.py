"""Free energies of phases, by thermodynamic integration between sampled states."""

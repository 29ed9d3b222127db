"""The networks' predictions, substituted crystals and formation energies."""

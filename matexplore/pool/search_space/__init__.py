"""Search spaces: candidates that are drawn from ranges, choices and mixtures, and not listed."""

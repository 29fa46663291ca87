"""Record what Python agents do in a dsm repository."""

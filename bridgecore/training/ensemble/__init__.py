"""Training in stages, for a bridge that starts from an ensemble of picture estimates."""

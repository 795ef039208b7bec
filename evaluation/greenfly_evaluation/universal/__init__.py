"""One sticker, or one perturbation, fitted on part of a dataset and scored on the rest."""

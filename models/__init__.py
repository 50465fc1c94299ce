"""What is believed: distributions, priors and model builders."""

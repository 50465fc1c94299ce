"""Binary latent features."""

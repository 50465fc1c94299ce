"""What draws of the parameters say of rows whose features are not known."""

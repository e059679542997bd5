"""Model generation, and the campaigns that turn generated models into findings."""

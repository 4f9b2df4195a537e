"""How long each front door takes on small and large inputs."""

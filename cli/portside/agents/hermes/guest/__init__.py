"""These run inside the sandbox, on the Python of Hermes, and import no Portside."""

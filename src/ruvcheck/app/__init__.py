"""The jobs that users ask for, and the command."""

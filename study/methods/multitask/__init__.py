"""Methods that identify latents from several supervised tasks."""

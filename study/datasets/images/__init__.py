"""Image data, used through a frozen or a fine-tuned backbone."""

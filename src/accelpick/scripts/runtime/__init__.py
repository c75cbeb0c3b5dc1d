"""The program that a bootstrap script embeds."""

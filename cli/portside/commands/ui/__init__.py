"""The terminal: output, prompts, QR codes and the editor. No command is defined here."""

"""What a dialogue risks, how it is rewritten, and the guard around a chat."""

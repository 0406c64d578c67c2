"""From curated data to what is trained on: selection, price labels, distillation, mixing."""

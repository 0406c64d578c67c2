"""What Penjing knows about text: folding, cleaning, masking, facts and risk, on Polars columns."""

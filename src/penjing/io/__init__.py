"""Files in and out: readers, shapes, cleaning, the ledger, and copies for other trainers."""

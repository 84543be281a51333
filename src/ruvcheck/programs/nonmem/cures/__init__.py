"""Changes to a model, written in NM-TRAN."""

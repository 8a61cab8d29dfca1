"""What to change: small rules over the evidence, ranked by the time that a fix could save at most."""

"""What lives inside the measured process."""

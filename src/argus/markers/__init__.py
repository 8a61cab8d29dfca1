"""Host and kernel markers, and the source ranges that they name."""

"""A Llama's decode step in one launch, and the steps by which Argus made it fast."""

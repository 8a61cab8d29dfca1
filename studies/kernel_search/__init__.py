"""What region evidence is worth to a search, on 44 configurations of GEMM and attention."""

"""Five schedules that overlap a GEMM with transfers, tuned by `argus pgo`."""

// Argus's markers for CUDA C++. They expand to nothing: Argus reads them from the source. Compile with -lineinfo.
//
//   ARGUS_REGION("reduce") { ... }                  a block, or one statement
//   ARGUS_BEGIN("wait"); ... ARGUS_END("wait");     any stretch of one function
//
// They mark device code. In host code, use NVTX ranges.
#ifndef ARGUS_CUH
#define ARGUS_CUH

#define ARGUS_REGION(name)
#define ARGUS_BEGIN(name)
#define ARGUS_END(name)

#endif

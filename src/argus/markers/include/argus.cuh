// Argus's markers for CUDA C++. They expand to nothing: Argus reads them from the source. Compile with -lineinfo.
#pragma once

#define ARGUS_REGION(name)
#define ARGUS_BEGIN(name)
#define ARGUS_END(name)

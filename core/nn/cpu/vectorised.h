#pragma once

// Compiles a function for each width of vector, and picks one when the program starts.
#ifdef __x86_64__
#define EPIPOLE_VECTORISED [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define EPIPOLE_VECTORISED
#endif

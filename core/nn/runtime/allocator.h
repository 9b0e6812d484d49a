#pragma once

namespace epipole::nn {

// Makes malloc retain freed blocks. Frames and activations are freed and reallocated at every step,
// and page faults would cost more than the computation. Call at program start.
void ConfigureMallocRetention();

// Returns retained free memory to the operating system.
void TrimHeap();

}  // namespace epipole::nn

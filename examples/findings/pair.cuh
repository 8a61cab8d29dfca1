// Runs a faulty and a fixed version of one computation.
//
//   nvcc -O3 -lineinfo -arch=sm_90 -I"$(argus include-dir)" NAME.cu -o NAME
//   ./NAME                          checks that they agree, and prints their times
//   argus run -- ./NAME faulty      or fixed, or both
#pragma once
#include <argus.cuh>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

inline int sms() {
  int count;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
  return count;
}

// Small whole numbers, whose sums are exact in any order.
template <class T>
T* filled(size_t count) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = T(i % 7);
  T* device;
  check(cudaMalloc(&device, count * sizeof(T)));
  check(cudaMemcpy(device, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}

template <class T, class Run>
std::vector<T> result_of(Run run, T* output, size_t count) {
  std::vector<T> values(count);
  check(cudaMemset(output, 0, count * sizeof(T)));
  run();
  check(cudaGetLastError());
  check(cudaMemcpy(values.data(), output, count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

template <class Run>
std::string time_us(Run run) {
  cudaEvent_t start, end;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&end));
  check(cudaEventRecord(start));
  run();
  check(cudaEventRecord(end));
  check(cudaEventSynchronize(end));
  float milliseconds;
  check(cudaEventElapsedTime(&milliseconds, start, end));
  return std::to_string(1000 * milliseconds);
}

template <class T, class Faulty, class Fixed>
int run_pair(int argc, char** argv, Faulty faulty, Fixed fixed, T* output, size_t count) {
  if (argc > 1) {
    const std::string which = argv[1];
    if (which != "faulty" && which != "fixed" && which != "both") {
      std::fprintf(stderr, "usage: %s [faulty|fixed|both]\n", argv[0]);
      return 2;
    }
    for (int repeat = 0; repeat < 2; ++repeat) {
      if (which != "fixed") faulty();
      if (which != "faulty") fixed();
    }
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    return 0;
  }
  if (result_of(faulty, output, count) != result_of(fixed, output, count)) {
    std::fprintf(stderr, "%s: the two versions disagree\n", argv[0]);
    return 1;
  }
  std::string slow, fast;
  for (int repeat = 0; repeat < 11; ++repeat) {
    slow += (repeat ? ", " : "") + time_us(faulty);
    fast += (repeat ? ", " : "") + time_us(fixed);
  }
  std::printf("{\"faulty_us\": [%s], \"fixed_us\": [%s]}\n", slow.c_str(), fast.c_str());
  return 0;
}

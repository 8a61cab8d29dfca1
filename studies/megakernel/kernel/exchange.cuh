// How an operator's results reach the CTAs that need them. An event is the end of one operator in one layer.
//
// Without STAMPS, writers count themselves in, and readers wait for the count and then load: two trips to L2, after a
// fence. With STAMPS, the low byte of each float says which layer of which launch wrote it, and readers poll the data.
#pragma once
#include "layout.cuh"

DEVICE int event_of(int layer, Operator of) { return layer * OPERATORS + of; }
DEVICE unsigned stamp_of(const Step& step, int event) { return (step.stamp + event / OPERATORS) % 255 + 1; }
DEVICE float unstamped(unsigned word) { return __uint_as_float(word & ~255u); }

DEVICE void unstamp(uint4 first, uint4 second, float (&to)[8]) {
  const unsigned words[] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) to[i] = unstamped(words[i]);
}

DEVICE void send(const Step& step, int event, unsigned* to, float value) {
  store_relaxed(to, (__float_as_uint(value) & ~255u) | stamp_of(step, event));
}

// The barrier also frees the CTA's shared memory for the next operator.
DEVICE void finish(const Step& step, int event) {
  sync_workers();
  if (!STAMPS && thread() == 0) count_release(&step.board->arrived[event]);
}

DEVICE const uint4* quad_at(const unsigned* words) { return reinterpret_cast<const uint4*>(words); }

DEVICE bool is_stale(uint4 q, unsigned stamp) {
  return ((q.x ^ stamp) | (q.y ^ stamp) | (q.z ^ stamp) | (q.w ^ stamp)) & 255;
}

template <int N>
DEVICE void receive(const Step& step, Patience patience, int event, const unsigned* (&from)[N], uint4 (&quads)[N]) {
  ARGUS_REGION("wait") {
    ARGUS_TAG("awaits", event);
    const unsigned stamp = stamp_of(step, event);
    if (!STAMPS) {
      const unsigned writers = event % OPERATORS == ATTENTION ? HEADS * SPLITS : CTAS;
      const unsigned* arrived = &step.board->arrived[event];
      while (uniform(warp()) == 0 && in_any_lane(load_acquire(arrived) < writers)) patience.spend();
      sync_workers();
    }
    // Polling for all of a long vector would crowd out the weights.
    while (STAMPS && N > 2 && in_any_lane(is_stale(load_relaxed(quad_at(from[N - 1])), stamp))) patience.spend();
#pragma unroll
    for (int i = 0; i < N; ++i) quads[i] = load_relaxed(quad_at(from[i]));
    while (STAMPS) {
      bool is_waiting = false, stale[N];
#pragma unroll
      for (int i = 0; i < N; ++i) is_waiting |= stale[i] = is_stale(quads[i], stamp);
      if (!in_any_lane(is_waiting)) break;
      patience.spend();
#pragma unroll
      for (int i = 0; i < N; ++i)
        if (stale[i]) quads[i] = load_relaxed(quad_at(from[i]));
    }
  }
}

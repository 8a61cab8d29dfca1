// Weights depend on nothing, so with SLOTS one more warp copies them into a ring in shared memory, far ahead of use.
#pragma once
#include "layout.cuh"

// The pairs of rows that are multiplied together: as many as fill a slot, or as keep PAIRS_AT_ONCE quads in flight.
template <int WIDTH>
constexpr int PIECE_PAIRS = !SLOTS                      ? larger(PAIRS_AT_ONCE * HIDDEN / WIDTH, 1)
                            : SLOT_BYTES < 16 * WIDTH ? SLOT_BYTES / (4 * WIDTH)
                                                      : 4;

struct Turn {
  int slot = 0;
  unsigned parity = 0;

  DEVICE void advance() {
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }
};

DEVICE void wait_for(uint64_t* barrier, unsigned parity, Patience patience) {
  while (in_any_lane(!barrier_passed(barrier, parity))) patience.spend();
}

struct Prefetcher {
  Patience patience;
  Turn next, oldest;
  int flying = 0;

  template <int HEIGHT, int WIDTH>
  DEVICE void fetch(const Matrix<HEIGHT, WIDTH>& matrix) {
    const int last = matrix.first_pair() + matrix.own_pairs();
#pragma unroll 1
    for (int pair = matrix.first_pair(); pair < last; pair += PIECE_PAIRS<WIDTH>) {
      // More copies than DRAM can serve would only queue in front of the workers' polls.
      if (flying == IN_FLIGHT) {
        wait_for(&shared().filled[oldest.slot], oldest.parity, patience);
        oldest.advance(), --flying;
      }
      wait_for(&shared().emptied[next.slot], next.parity ^ 1, patience);  // a new barrier passes this
      const int bytes = min(PIECE_PAIRS<WIDTH>, last - pair) * 4 * WIDTH;
      if (lane() == 0)
        copy_in_bulk(shared().slots[next.slot], matrix.rows[2 * pair], bytes, &shared().filled[next.slot]);
      next.advance(), ++flying;
    }
  }

  DEVICE void fetch_all(const Weights& weights) {
#pragma unroll 1
    for (const Layer& layer : weights.layers) {
      fetch(layer.qkv);
      fetch(layer.out);
      fetch(layer.gate_up);
      fetch(layer.down);
    }
    fetch(weights.head);
  }
};

// A CTA's rows times a vector. Each thread keeps the same columns of the vector in registers, and meets every row.
#pragma once
#include "exchange.cuh"
#include "prefetch.cuh"

template <int WIDTH>
struct Vector {
  static constexpr int QUADS = WIDTH / 8, OWN = (QUADS - 1) / THREADS + 1;
  float x[OWN][8];

  // A thread beyond the end repeats the last quad's loads, and takes zeros for its values.
  static DEVICE bool has(int i) { return QUADS % THREADS == 0 || i < OWN - 1 || i * THREADS + thread() < QUADS; }
  static DEVICE int quad(int i) { return has(i) ? i * THREADS + thread() : QUADS - 1; }

  static DEVICE void load(const uint4* row, uint4 (&to)[OWN]) {
#pragma unroll
    for (int i = 0; i < OWN; ++i) to[i] = has(i) ? load_once(row + quad(i)) : uint4{};
  }

  DEVICE void receive(const Step& step, Patience patience, int event, const unsigned* words) {
    const unsigned* from[2 * OWN];
    uint4 quads[2 * OWN];
#pragma unroll
    for (int i = 0; i < 2 * OWN; ++i) from[i] = words + 8 * quad(i / 2) + 4 * (i % 2);
    ::receive(step, patience, event, from, quads);
#pragma unroll
    for (int i = 0; i < OWN; ++i) unstamp(has(i) ? quads[2 * i] : uint4{}, has(i) ? quads[2 * i + 1] : uint4{}, x[i]);
  }

  // The first half of RMSNorm. Its common factor, `norm_factor`, is applied to the products, and so needs no barrier.
  DEVICE void weigh(const uint4 (&weights)[OWN]) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
      float wide[8];
      widen(weights[i], wide);
#pragma unroll
      for (int j = 0; j < 8; ++j) squares = fmaf(x[i][j], x[i][j], squares), x[i][j] *= wide[j];
    }
#pragma unroll
    for (int lanes = 16; lanes; lanes /= 2) squares += shuffled(squares, lanes);
    if (lane() == 0) shared().squares[warp()] = squares;
  }
};

DEVICE float over_warps(const float (&parts)[WARPS]) {
  float sum = 0;
#pragma unroll
  for (float part : parts) sum += part;
  return sum;
}

DEVICE float norm_factor() { return rsqrtf(over_warps(shared().squares) * (1.f / HIDDEN) + EPSILON); }

DEVICE float2 products_of(int pair, float factor = 1) {
  return {over_warps(shared().sums[pair][0]) * factor, over_warps(shared().sums[pair][1]) * factor};
}

// Leaves the results for `products_of`.
template <int HEIGHT, int WIDTH>
DEVICE void multiply(const Matrix<HEIGHT, WIDTH>& matrix, const Vector<WIDTH>& vector, Turn& turn, Patience patience) {
  constexpr int PAIRS = PIECE_PAIRS<WIDTH>, OWN = Vector<WIDTH>::OWN;
  const int pairs = matrix.own_pairs();
#pragma unroll 1
  for (int first = 0; first < pairs; first += PAIRS) {
    if (SLOTS) wait_for(&shared().filled[turn.slot], turn.parity, patience);
    uint4 rows[2 * PAIRS][OWN];
#pragma unroll
    for (int row = 0; row < 2 * PAIRS; ++row) {
      const int own = min(2 * first + row, 2 * pairs - 1);
      if (!SLOTS) vector.load(matrix.rows[2 * matrix.first_pair() + own], rows[row]);
#pragma unroll
      for (int i = 0; SLOTS && i < OWN; ++i) rows[row][i] = shared().slots[turn.slot][row * WIDTH / 8 + vector.quad(i)];
    }
    float sums[PAIRS];
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) {
      float even = 0, odd = 0;
#pragma unroll
      for (int i = 0; i < OWN; ++i) {
        even = dot(rows[2 * pair][i], vector.x[i], even);
        odd = dot(rows[2 * pair + 1][i], vector.x[i], odd);
      }
      // Each half of the warp goes on with one of the two rows.
      sums[pair] = (lane() < 16 ? even : odd) + shuffled(lane() < 16 ? odd : even, 16);
    }
    if (SLOTS) {
      sync_warp();
      if (lane() == 0) barrier_arrive(&shared().emptied[turn.slot]);
      turn.advance();
    }
#pragma unroll
    for (int lanes = 8; lanes; lanes /= 2) {
#pragma unroll
      for (float& sum : sums) sum += shuffled(sum, lanes);
    }
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair)
      if (lane() % 16 == 0 && first + pair < pairs) shared().sums[first + pair][lane() / 16][warp()] = sums[pair];
  }
  sync_workers();
}

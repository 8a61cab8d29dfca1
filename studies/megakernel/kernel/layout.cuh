// Where everything lies. Names in capitals that aren't defined here come from the command line: see build.py.
#pragma once
#include <argus.cuh>
#include <hardware.cuh>

constexpr int WARPS = THREADS / 32, QUERIES = HEADS * HEAD_DIM, KEYS = KV_HEADS * HEAD_DIM;
// A quad is 16 bytes: eight bfloat16, or four words.
constexpr int HEAD_QUADS = HEAD_DIM / 8;
enum Operator { QKV, ATTENTION, OUT, GATE_UP, DOWN, OPERATORS };

// Each CTA has a run of pairs of rows. A pair is what RoPE turns together, or a gate and its value.
template <int HEIGHT, int WIDTH>
struct Matrix {
  static constexpr int PAIRS = HEIGHT / 2, QUADS = WIDTH / 8;
  uint4 rows[HEIGHT][QUADS];

  static DEVICE int first_pair() { return PAIRS * cta() / CTAS; }
  static DEVICE int own_pairs() { return PAIRS * (cta() + 1) / CTAS - first_pair(); }
  static DEVICE int own_bytes() { return own_pairs() * 4 * WIDTH; }
};

struct Layer {
  uint4 attention_norm[HIDDEN / 8], mlp_norm[HIDDEN / 8];
  Matrix<QUERIES + 2 * KEYS, HIDDEN> qkv;
  Matrix<HIDDEN, QUERIES> out;
  Matrix<2 * INNER, HIDDEN> gate_up;
  Matrix<HIDDEN, INNER> down;
};

struct Weights {
  uint4 embedding[VOCABULARY][HIDDEN / 8], norm[HIDDEN / 8];
  Matrix<VOCABULARY, HIDDEN> head;
  Layer layers[LAYERS];
};

struct Cache {
  uint4 keys[CONTEXT][HEAD_QUADS], values[CONTEXT][HEAD_QUADS];
};

// What CTAs hand each other. It starts as zeros. A vector can serve every layer, since its next writer depends on all
// its readers.
struct alignas(128) Board {
  unsigned hidden[HIDDEN], qkv[QUERIES + 2 * KEYS], attended[SPLITS][QUERIES], log_sums[SPLITS][HEADS][4];
  unsigned halfway[HIDDEN], inner[INNER];
  unsigned long long best;
  unsigned finished, arrived[LAYERS * OPERATORS];
};

struct Step {
  const Weights* weights;
  const float2 (*angles)[HEAD_DIM / 2];  // cosine and sine, by position
  Cache (*cache)[KV_HEADS];
  Board* board;
  const int* token;
  int* next_token;
  float* logits;
  int position, stamp;
};

constexpr int larger(int a, int b) { return a > b ? a : b; }
constexpr int MOST_ROWS = larger(larger(VOCABULARY, 2 * INNER), larger(QUERIES + 2 * KEYS, HIDDEN));
constexpr int MOST_PAIRS = (MOST_ROWS / 2 - 1) / CTAS + 1;

struct Shared {
  uint4 slots[larger(SLOTS, 1)][SLOTS ? SLOT_BYTES / 16 : 1];
  union {
    float sums[MOST_PAIRS][2][WARPS];
    float attended[WARPS][HEAD_DIM + 2];
    unsigned long long best[THREADS];
  };
  float squares[WARPS];
  uint64_t filled[larger(SLOTS, 1)], emptied[larger(SLOTS, 1)];
};

DEVICE Shared& shared() { return *static_cast<Shared*>(shared_memory()); }
DEVICE int lane() { return thread() % 32; }
DEVICE int warp() { return thread() / 32; }

DEVICE void widen(uint4 quad, float (&to)[8]) {
  const unsigned words[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    to[2 * i] = __uint_as_float(words[i] << 16);
    to[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000);
  }
}

DEVICE float dot(uint4 quad, const float (&x)[8], float sum) {
  float wide[8];
  widen(quad, wide);
#pragma unroll
  for (int i = 0; i < 8; ++i) sum = fmaf(wide[i], x[i], sum);
  return sum;
}

// Every wait asks this as it spins, so that a bug ends the launch and can't hang the GPU.
struct Patience {
  long long until = now() + PATIENCE_CYCLES;

  DEVICE void spend() const {
    if (in_any_lane(now() > until)) give_up();
  }
};

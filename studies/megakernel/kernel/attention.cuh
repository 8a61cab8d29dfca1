// One head's attention over one of SPLITS parts of the cache. A group of HEAD_QUADS lanes shares each position.
#pragma once
#include "linear.cuh"

constexpr int GROUPS = THREADS / HEAD_QUADS, POSITIONS_AT_ONCE = 4;
// The score of no position. Unlike an infinity, it can be subtracted from itself.
constexpr float NO_SCORE = -1e30f;

DEVICE uint4 narrowed(const float (&values)[8]) {
  unsigned halves[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const unsigned bits = __float_as_uint(values[i]);
    halves[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16 << i % 2 * 16;
  }
  return {halves[0] | halves[1], halves[2] | halves[3], halves[4] | halves[5], halves[6] | halves[7]};
}

// A softmax in progress. Scores are in base 2.
struct Attended {
  float most = NO_SCORE, total = 0, sums[8] = {};

  DEVICE void raise_to(float score) {
    const float shrink = exp2f(most - score);
    most = score, total *= shrink;
#pragma unroll
    for (float& sum : sums) sum *= shrink;
  }

  // This group's positions are `first`, `first + GROUPS` and so on, below `last`.
  template <int N>
  DEVICE void add(const float (&query)[8], const uint4 (&keys)[N], const uint4 (&values)[N], int first, int last) {
    float scores[N], highest = most;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      scores[i] = dot(keys[i], query, 0) * SCORE_SCALE;
#pragma unroll
      for (int lanes = HEAD_QUADS / 2; lanes; lanes /= 2) scores[i] += shuffled(scores[i], lanes);
      if (first + i * GROUPS < last) highest = fmaxf(highest, scores[i]);
    }
    raise_to(highest);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float weight = first + i * GROUPS < last ? exp2f(scores[i] - most) : 0;
      float wide[8];
      widen(values[i], wide);
      total += weight;
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] = fmaf(weight, wide[j], sums[j]);
    }
  }

  DEVICE void merge_warp() {
    float highest = most;
#pragma unroll
    for (int lanes = HEAD_QUADS; lanes < 32; lanes *= 2) highest = fmaxf(highest, shuffled(highest, lanes));
    raise_to(highest);
#pragma unroll
    for (int lanes = HEAD_QUADS; lanes < 32; lanes *= 2) {
      total += shuffled(total, lanes);
#pragma unroll
      for (float& sum : sums) sum += shuffled(sum, lanes);
    }
  }
};

struct Positions {
  uint4 keys[POSITIONS_AT_ONCE], values[POSITIONS_AT_ONCE];

  DEVICE void load(const Cache& cache, int first, int last) {
#pragma unroll
    for (int i = 0; i < POSITIONS_AT_ONCE; ++i) {
      const int position = first + i * GROUPS;
      keys[i] = position < last ? cache.keys[position][thread() % HEAD_QUADS] : uint4{};
      values[i] = position < last ? cache.values[position][thread() % HEAD_QUADS] : uint4{};
    }
  }
};

// Sends the part's result, and the logarithm of its sum of weights.
DEVICE void send_attended(const Step& step, int event, Attended own, int head, int split) {
  own.merge_warp();
  auto& parts = shared().attended;
  if (lane() < HEAD_QUADS) {
#pragma unroll
    for (int j = 0; j < 8; ++j) parts[warp()][8 * lane() + j] = own.sums[j];
  }
  if (lane() == 0) parts[warp()][HEAD_DIM] = own.most, parts[warp()][HEAD_DIM + 1] = own.total;
  sync_workers();
  if (thread() < HEAD_DIM) {
    float most = NO_SCORE, total = 0, sum = 0;
#pragma unroll
    for (auto& part : parts) most = fmaxf(most, part[HEAD_DIM]);
#pragma unroll
    for (auto& part : parts) {
      const float weight = exp2f(part[HEAD_DIM] - most);
      total = fmaf(weight, part[HEAD_DIM + 1], total), sum = fmaf(weight, part[thread()], sum);
    }
    total = fmaxf(total, 1);  // it is less only for a part without positions
    send(step, event, &step.board->attended[split][head * HEAD_DIM + thread()], __fdividef(sum, total));
    if (thread() < 4) send(step, event, &step.board->log_sums[split][head][thread()], most + __log2f(total));
  }
}

// The last part also has the new position, and one head of each group appends that to the cache.
DEVICE void attend(const Step& step, Patience patience, int layer) {
  const int head = cta() / SPLITS, split = cta() % SPLITS, kv_head = head / (HEADS / KV_HEADS);
  const int first = step.position * split / SPLITS, last = step.position * (split + 1) / SPLITS;
  const int group = thread() / HEAD_QUADS, column = thread() % HEAD_QUADS;
  ARGUS_TAG("bytes", head % (HEADS / KV_HEADS) ? 0 : (last - first) * 4 * HEAD_DIM);
  Cache& cache = step.cache[layer][kv_head];
  Positions next;
  next.load(cache, first + group, last);

  const unsigned* q = step.board->qkv + head * HEAD_DIM + 8 * column;
  const unsigned* k = step.board->qkv + QUERIES + kv_head * HEAD_DIM + 8 * column;
  const unsigned* from[] = {q, q + 4, k, k + 4, k + KEYS, k + KEYS + 4};
  uint4 quads[6];
  receive(step, patience, event_of(layer, QKV), from, quads);
  float query[8], key[8], value[8];
  unstamp(quads[0], quads[1], query), unstamp(quads[2], quads[3], key), unstamp(quads[4], quads[5], value);
  const uint4 new_key[] = {narrowed(key)}, new_value[] = {narrowed(value)};
  if (split == SPLITS - 1 && head % (HEADS / KV_HEADS) == 0 && group == 0)
    cache.keys[step.position][column] = new_key[0], cache.values[step.position][column] = new_value[0];

  Attended own;
  own.add(query, new_key, new_value, group, split == SPLITS - 1);
#pragma unroll 1
  for (int at = first; at < last; at += GROUPS * POSITIONS_AT_ONCE) {
    const Positions these = next;
    next.load(cache, at + GROUPS * POSITIONS_AT_ONCE + group, last);
    own.add(query, these.keys, these.values, at + group, last);
  }
  send_attended(step, event_of(layer, ATTENTION), own, head, split);
}

// Each reader joins the parts for itself, which saves an operator and its wait.
DEVICE void receive_attended(const Step& step, Patience patience, int event, Vector<QUERIES>& to) {
  constexpr int OWN = Vector<QUERIES>::OWN;
  const unsigned* from[OWN * SPLITS * 3];
  uint4 quads[OWN * SPLITS * 3];
#pragma unroll
  for (int part = 0; part < OWN * SPLITS; ++part) {
    const int quad = to.quad(part / SPLITS);
    from[3 * part] = &step.board->attended[part % SPLITS][8 * quad], from[3 * part + 1] = from[3 * part] + 4;
    from[3 * part + 2] = step.board->log_sums[part % SPLITS][quad / HEAD_QUADS];
  }
  receive(step, patience, event, from, quads);
#pragma unroll
  for (int i = 0; i < OWN; ++i) {
    const uint4* parts = quads + 3 * SPLITS * i;
    float most = NO_SCORE, total = 0, sums[8] = {};
#pragma unroll
    for (int split = 0; split < SPLITS; ++split) most = fmaxf(most, unstamped(parts[3 * split + 2].x));
#pragma unroll
    for (int split = 0; split < SPLITS; ++split) {
      const float weight = exp2f(unstamped(parts[3 * split + 2].x) - most);
      float values[8];
      unstamp(parts[3 * split], parts[3 * split + 1], values);
      total += weight;
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] = fmaf(weight, values[j], sums[j]);
    }
    const float factor = to.has(i) ? __fdividef(1, total) : 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) to.x[i][j] = sums[j] * factor;
  }
}

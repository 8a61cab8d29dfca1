// One step of a Llama's decoding, from a token to the next, in one launch.
#include "attention.cuh"

using Hidden = Vector<HIDDEN>;

// Keys order as the logits do, and the lower token wins a tie.
DEVICE unsigned long long key_of(float logit, int token) {
  const unsigned bits = __float_as_uint(logit);
  return static_cast<unsigned long long>(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~static_cast<unsigned>(token);
}

// The threads that multiply. Thread n finishes its CTA's nth pair of rows, and keeps that pair of the residual stream.
struct Worker {
  const Step& step;
  Patience patience;
  Turn turn;
  float2 residual, angle;

  DEVICE void begin_task(int event) {
    ARGUS_TAG("task", event);
    ARGUS_TAG("signals", event);
  }

  DEVICE void send_pair(int event, unsigned* vector, int pair, float2 values) {
    send(step, event, vector + 2 * pair, values.x);
    send(step, event, vector + 2 * pair + 1, values.y);
  }

  DEVICE void embed(Hidden& hidden) {
    const uint4* row = step.weights->embedding[*step.token];
    uint4 quads[Hidden::OWN];
    hidden.load(row, quads);
#pragma unroll
    for (int i = 0; i < Hidden::OWN; ++i) widen(quads[i], hidden.x[i]);
    const int pair = min(decltype(Layer::out)::first_pair() + thread(), HIDDEN / 2 - 1);
    const unsigned both = reinterpret_cast<const unsigned*>(row)[pair];
    residual = {__uint_as_float(both << 16), __uint_as_float(both & 0xffff0000)};
    const int turned = decltype(Layer::qkv)::first_pair() + thread();
    angle = turned < (QUERIES + KEYS) / 2 ? step.angles[step.position][turned % (HEAD_DIM / 2)] : float2{1, 0};
  }

  DEVICE void qkv(const Layer& weights, int layer) {
    const int event = event_of(layer, QKV);
    begin_task(event);
    ARGUS_TAG("bytes", weights.qkv.own_bytes());
    Hidden hidden;
    uint4 norm[Hidden::OWN];
    hidden.load(weights.attention_norm, norm);
    if (layer == 0) {
      ARGUS_REGION("embed") embed(hidden);
    } else {
      hidden.receive(step, patience, event_of(layer - 1, DOWN), step.board->hidden);
    }
    hidden.weigh(norm);
    multiply(weights.qkv, hidden, turn, patience);
    if (thread() < weights.qkv.own_pairs()) {
      const float2 p = products_of(thread(), norm_factor());
      const float2 turned = {p.x * angle.x - p.y * angle.y, p.y * angle.x + p.x * angle.y};
      send_pair(event, step.board->qkv, weights.qkv.first_pair() + thread(), turned);
    }
    finish(step, event);
  }

  DEVICE void attention(int layer) {
    begin_task(event_of(layer, ATTENTION));
    attend(step, patience, layer);
    finish(step, event_of(layer, ATTENTION));
  }

  template <int WIDTH>
  DEVICE void add_to_residual(const Matrix<HIDDEN, WIDTH>& matrix, const Vector<WIDTH>& x, int event, unsigned* to) {
    multiply(matrix, x, turn, patience);
    if (thread() < matrix.own_pairs()) {
      const float2 p = products_of(thread());
      residual = {residual.x + p.x, residual.y + p.y};
      send_pair(event, to, matrix.first_pair() + thread(), residual);
    }
    finish(step, event);
  }

  DEVICE void out(const Layer& weights, int layer) {
    begin_task(event_of(layer, OUT));
    ARGUS_TAG("bytes", weights.out.own_bytes());
    Vector<QUERIES> attended;
    receive_attended(step, patience, event_of(layer, ATTENTION), attended);
    add_to_residual(weights.out, attended, event_of(layer, OUT), step.board->halfway);
  }

  // The norm's weights are on their way during the wait.
  DEVICE Hidden receive_weighed(const uint4* weights, int event, const unsigned* words) {
    Hidden hidden;
    uint4 norm[Hidden::OWN];
    hidden.load(weights, norm);
    hidden.receive(step, patience, event, words);
    hidden.weigh(norm);
    return hidden;
  }

  DEVICE void gate_up(const Layer& weights, int layer) {
    const int event = event_of(layer, GATE_UP);
    begin_task(event);
    ARGUS_TAG("bytes", weights.gate_up.own_bytes());
    const Hidden hidden = receive_weighed(weights.mlp_norm, event_of(layer, OUT), step.board->halfway);
    multiply(weights.gate_up, hidden, turn, patience);
    if (thread() < weights.gate_up.own_pairs()) {
      const float2 p = products_of(thread(), norm_factor());
      const float gated = __fdividef(p.x, 1 + __expf(-p.x)) * p.y;
      send(step, event, step.board->inner + weights.gate_up.first_pair() + thread(), gated);
    }
    finish(step, event);
  }

  DEVICE void down(const Layer& weights, int layer) {
    begin_task(event_of(layer, DOWN));
    ARGUS_TAG("bytes", weights.down.own_bytes());
    Vector<INNER> inner;
    inner.receive(step, patience, event_of(layer, GATE_UP), step.board->inner);
    add_to_residual(weights.down, inner, event_of(layer, DOWN), step.board->hidden);
  }

  // The last CTA to get here writes the token, and leaves the board's counts as it found them.
  DEVICE void argmax(unsigned long long best) {
    sync_workers();
    shared().best[thread()] = best;
    sync_workers();
    if (thread() < 16) {
      for (int other = thread(); other < THREADS; other += 16) best = max(best, shared().best[other]);
      shared().best[thread()] = best;
    }
    sync_workers();
    if (thread() > 0) return;
    for (int other = 1; other < 16; ++other) best = max(best, shared().best[other]);
    Board& board = *step.board;
    atomicMax(&board.best, best);
    __threadfence();
    if (atomicAdd(&board.finished, 1) < CTAS - 1) return;
    __threadfence();
    *step.next_token = ~static_cast<unsigned>(atomicExch(&board.best, 0));
    board.finished = 0;
#pragma unroll 1
    for (int event = 0; !STAMPS && event < LAYERS * OPERATORS; ++event) board.arrived[event] = 0;
  }

  DEVICE void head(const Weights& weights) {
    begin_task(LAYERS * OPERATORS);
    ARGUS_TAG("bytes", weights.head.own_bytes());
    const Hidden hidden = receive_weighed(weights.norm, event_of(LAYERS - 1, DOWN), step.board->hidden);
    multiply(weights.head, hidden, turn, patience);
    unsigned long long best = 0;
    for (int pair = thread(); pair < weights.head.own_pairs(); pair += THREADS) {
      const float2 logits = products_of(pair, norm_factor());
      const int token = 2 * (weights.head.first_pair() + pair);
      step.logits[token] = logits.x, step.logits[token + 1] = logits.y;
      best = max(best, max(key_of(logits.x, token), key_of(logits.y, token + 1)));
    }
    ARGUS_REGION("argmax") argmax(best);
  }
};

constexpr int ALL_THREADS = THREADS + (SLOTS ? 32 : 0);

__global__ void __launch_bounds__(ALL_THREADS, CTAS_PER_SM) decode(const Step step) {
  if (SLOTS) {
    if (thread() < SLOTS) {
      barrier_init(&shared().filled[thread()], 1);
      barrier_init(&shared().emptied[thread()], WARPS);
    }
    sync_cta();
  }
  if (SLOTS && uniform(warp()) == WARPS) {
    ARGUS_REGION("prefetch") Prefetcher().fetch_all(*step.weights);
    return;
  }
  Worker worker{step};
#pragma unroll 1
  for (int layer = 0; layer < LAYERS; ++layer) {
    const Layer& weights = step.weights->layers[layer];
    ARGUS_TAG("layer", layer);
    ARGUS_REGION("qkv") worker.qkv(weights, layer);
    if (cta() < HEADS * SPLITS) {
      ARGUS_REGION("attention") worker.attention(layer);
    }
    ARGUS_REGION("out") worker.out(weights, layer);
    ARGUS_REGION("gate_up") worker.gate_up(weights, layer);
    ARGUS_REGION("down") worker.down(weights, layer);
  }
  ARGUS_TAG("layer", LAYERS);
  ARGUS_REGION("head") worker.head(*step.weights);
}

extern "C" {
extern const size_t weights_bytes = sizeof(Weights), board_bytes = sizeof(Board), shared_bytes = sizeof(Shared);

const char* launch_step(const Step* step, void* stream) {
  return launch(decode, ALL_THREADS, sizeof(Shared), stream, *step);
}
}

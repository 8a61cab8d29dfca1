// Runs the megakernel on the CPU. Each thread is a fibre, and CTAs get their turns at random.
// A bulk copy lands only once it is waited for, and spoils its target until then.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#define DEVICE inline
#define __global__
#define __launch_bounds__(...)

using std::max;
using std::min;
struct uint4 { unsigned x, y, z, w; };
struct float2 { float x, y; };

namespace standin {
constexpr int STACK_BYTES = 32 << 10;

struct Meeting { int arrived = 0, round = 0; };
struct Barrier { int arrivals, left; unsigned phase = 0; std::function<void()> copy; };
struct Fibre { jmp_buf place; bool is_done = false; int shuffles = 0; };
struct Cta {
  std::vector<uint4> shared;
  std::vector<Fibre> fibres;
  std::map<uint64_t*, Barrier> barriers;
  Meeting all, workers, warps[32];
  float lanes[2][1024];
};

static std::vector<Cta> ctas;
static std::function<void()> body;
static jmp_buf scheduler;
static int cta, thread;
static long long sweeps;
static bool has_given_up;

static Cta& own() { return ctas[cta]; }
static void pause() { if (!_setjmp(own().fibres[thread].place)) _longjmp(scheduler, 1); }

static void meet(Meeting& meeting, int threads) {
  const int round = meeting.round;
  if (++meeting.arrived == threads) meeting = {0, round + 1};
  while (meeting.round == round) pause();
}

static void fibre() {
  pause();
  body();
  own().fibres[thread].is_done = true;
  pause();
}
}  // namespace standin

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float x, float y) { return x / y; }
#define __expf expf
#define __log2f log2f
inline void __threadfence() {}
inline unsigned atomicAdd(unsigned* at, unsigned more) { return (*at += more) - more; }
inline void atomicMax(unsigned long long* at, unsigned long long other) { *at = max(*at, other); }
inline unsigned long long atomicExch(unsigned long long* at, unsigned long long to) { return std::exchange(*at, to); }

static int thread() { return standin::thread; }
static int cta() { return standin::cta; }
static long long now() { return standin::sweeps * 1000; }
static void give_up() { standin::has_given_up = true, standin::pause(); }
static void sync_warp() { standin::meet(standin::own().warps[thread() / 32], 32); }
static void sync_cta() { standin::meet(standin::own().all, standin::own().fibres.size()); }
static void sync_workers() { standin::meet(standin::own().workers, THREADS); }
static void* shared_memory() { return standin::own().shared.data(); }

static float shuffled(float value, int lanes) {
  float* all = standin::own().lanes[standin::own().fibres[thread()].shuffles++ % 2];
  all[thread()] = value;
  sync_warp();
  return all[thread() ^ lanes];
}

static int uniform(int value) { return value; }

static bool in_any_lane(bool holds) {
  float* all = standin::own().lanes[standin::own().fibres[thread()].shuffles % 2] + thread() / 32 * 32;
  shuffled(holds, 0);
  return std::count(all, all + 32, 1);
}

static uint4 load_once(const uint4* at) { return *at; }
static uint4 load_relaxed(const uint4* at) { return standin::pause(), *at; }
static unsigned load_acquire(const unsigned* at) { return standin::pause(), *at; }
static void store_relaxed(unsigned* at, unsigned word) { standin::pause(), *at = word; }
static void count_release(unsigned* at) { ++*at; }
static void barrier_init(uint64_t* at, int arrivals) { standin::own().barriers[at] = {arrivals, arrivals}; }

static void barrier_arrive(uint64_t* at) {
  standin::Barrier& barrier = standin::own().barriers.at(at);
  if (!--barrier.left) barrier.left = barrier.arrivals, ++barrier.phase;
}

static bool barrier_passed(uint64_t* at, unsigned parity) {
  standin::pause();
  standin::Barrier& barrier = standin::own().barriers.at(at);
  if (barrier.copy && barrier.phase % 2 == parity) std::exchange(barrier.copy, nullptr)(), barrier_arrive(at);
  return barrier.phase % 2 != parity;
}

static void copy_in_bulk(void* to, const void* from, unsigned bytes, uint64_t* filled) {
  std::memset(to, 0xff, bytes);
  standin::own().barriers.at(filled).copy = [=] { std::memcpy(to, from, bytes); };
}

template <class Arguments>
static const char* launch(void (*kernel)(Arguments), int threads, int shared_bytes, void*, Arguments arguments) {
  using namespace standin;
  static std::unique_ptr<char[]> stacks(new char[size_t(CTAS) * threads * STACK_BYTES]);
  static std::minstd_rand random;
  static int left;
  body = [=] { kernel(arguments); };
  ctas.assign(CTAS, {std::vector<uint4>(shared_bytes / 16, {~0u, ~0u, ~0u, ~0u}), std::vector<Fibre>(threads)});
  for (standin::cta = 0; standin::cta < CTAS; ++standin::cta) {
    for (standin::thread = 0; standin::thread < threads; ++standin::thread) {
      ucontext_t context;
      getcontext(&context);
      context.uc_stack = {&stacks[size_t(standin::cta * threads + standin::thread) * STACK_BYTES], 0, STACK_BYTES};
      makecontext(&context, fibre, 0);
      if (!_setjmp(scheduler)) setcontext(&context);
    }
  }
  for (left = CTAS * threads, has_given_up = false; left && !has_given_up; ++sweeps) {
    // One warp runs for a while, so that warps and CTAs drift far apart.
    standin::cta = random() % CTAS;
    const int first = random() % (threads / 32) * 32;
    for (int turn = random() % 16 * 32; turn--;) {
      standin::thread = first + turn % 32;
      if (own().fibres[standin::thread].is_done) continue;
      if (!_setjmp(scheduler)) _longjmp(own().fibres[standin::thread].place, 1);
      left -= own().fibres[standin::thread].is_done;
    }
  }
  return has_given_up ? "unspecified launch failure" : nullptr;
}
